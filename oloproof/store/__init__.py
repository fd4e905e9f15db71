"""The SQLite store with its two caches, and the portable run file."""
