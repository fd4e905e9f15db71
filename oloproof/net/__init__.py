"""The one HTTP client: deadlines, retries, pacing and size caps."""
