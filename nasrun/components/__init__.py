"""From the names in a config to losses, metrics, optimizers and callbacks."""
