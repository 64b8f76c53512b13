"""What those models are fed."""
