"""The calls that `oloproof` exports for scripts, notebooks and tests."""
