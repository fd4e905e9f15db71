"""A team's workspace, the collector that keeps content out of it, and their client."""
