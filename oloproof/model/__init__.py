"""Frozen records and the error tree. Every other layer builds on these."""
