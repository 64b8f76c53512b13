"""How threads map to elements. Each mapping lists its schedules, and counts their work."""
