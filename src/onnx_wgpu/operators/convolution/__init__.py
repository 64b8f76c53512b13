"""Operators over sliding windows: convolutions and pools."""
