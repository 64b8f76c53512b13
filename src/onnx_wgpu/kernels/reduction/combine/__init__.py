"""How the partial states of threads, and of workgroups, become one for each slice."""
