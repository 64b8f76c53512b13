"""Users' own kernels and operators."""
