"""Where a trial runs: its devices and its strategy."""
