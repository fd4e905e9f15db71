"""Run, resume, regrade and merge. Every front goes through these calls."""
