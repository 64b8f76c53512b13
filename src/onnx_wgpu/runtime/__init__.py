"""Tensors, and the way from a Python function to cached Plans: trace, fuse, schedule, run."""
