"""Keep secrets out of everything, and case content within `egress`."""
