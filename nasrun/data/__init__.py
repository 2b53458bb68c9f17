"""From what a loader returns to checked examples, a chunk at a time."""
