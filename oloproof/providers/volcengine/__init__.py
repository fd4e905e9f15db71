"""Volcengine's video evaluation service. Only its client is public, so replies are read warily."""
