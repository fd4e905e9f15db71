"""Strict stand-ins for outside services. They refuse what the real ones refuse."""
