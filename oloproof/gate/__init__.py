"""From runs and a policy to a `Result`. Pure: no I/O, no clock."""
