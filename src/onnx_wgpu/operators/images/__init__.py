"""Resizing, sampling and object detection."""
