"""Quantizing, dequantizing, and products of quantized tensors."""
