"""Call the system under test: over HTTP, or as a Python function."""
