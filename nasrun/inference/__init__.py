"""A trained model: loading it, and predicting with it."""
