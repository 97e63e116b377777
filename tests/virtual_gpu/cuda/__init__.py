"""A stand-in for CUDA's runtime and driver. A function named as one of theirs replaces it, and takes its C arguments.

It makes mistakes show that a real GPU often hides:

- Work runs only once something waits for it, so a missing dependency between streams gives wrong data.
- New memory holds 0xFF, which is NaN in every float format, and freed memory is never handed out again.
- The rules of contexts, launches and graph capture are enforced.
"""
