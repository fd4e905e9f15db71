"""Clients for judges, transcribers and Volcengine."""
