"""Benchmarks of whole models and applications: `python -m benchmarks --help`."""
