"""What NumPy's operators and methods mean on Tensors: its rules, over our operators."""
