"""Loads and rewrites models; the session."""
