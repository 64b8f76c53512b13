"""Writes a Plan out as WGSL and JSON, with a small module that runs it in a browser."""
