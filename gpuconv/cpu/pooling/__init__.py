"""Pooling, which reduces one axis at a time."""
