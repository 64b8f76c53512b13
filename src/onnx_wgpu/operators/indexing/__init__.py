"""Operators whose reads or writes depend on a tensor's contents."""
