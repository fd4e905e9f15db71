"""Evidence that the intervals keep their guarantee. Run it with `python -m tests.audit`."""
