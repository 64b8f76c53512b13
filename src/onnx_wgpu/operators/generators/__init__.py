"""Operators that make a tensor from coordinates or from random numbers."""
