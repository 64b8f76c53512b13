"""A browser to run exports in."""
