"""Data that is read anew each epoch."""
