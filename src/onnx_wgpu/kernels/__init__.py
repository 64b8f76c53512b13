"""One folder per access pattern: a device-free planner beside its shader templates."""
