"""`make bench`: Oloproof beside its peers and the floor, then everything else users wait for."""
