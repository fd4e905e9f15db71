"""A strict GitHub on loopback: REST, the artifact service and the blob host."""
