"""Operators that compute each element on its own. They fuse into their neighbours."""
