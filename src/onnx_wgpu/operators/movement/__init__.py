"""Operators that reshape, reorder, repeat or join, whatever the tensors hold."""
