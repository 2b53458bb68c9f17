"""What a `Problem` is made of: ranges, decisions, and the config that a point becomes."""
