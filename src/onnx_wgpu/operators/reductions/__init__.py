"""Reductions, normalizations and scans along axes."""
