"""Case files, the oracle, measuring, tuning, peers and reports."""
