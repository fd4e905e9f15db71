"""Artifacts, comments, checks and deployments. It knows nothing of evaluation."""
