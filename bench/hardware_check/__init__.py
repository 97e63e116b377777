"""One command that checks gpuconv on a real GPU. See docs/benchmarks.md."""
