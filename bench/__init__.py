"""Benchmarks beside PyTorch, and the hardware check. See docs/benchmarks.md."""
