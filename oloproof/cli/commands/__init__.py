"""Thin commands. Each imports the engine only when called, so `--help` stays quick."""
