"""Call users' functions so that they can neither end nor hang a run."""
