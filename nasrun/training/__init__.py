"""The one training loop. `trainer.train` is its entry."""
