"""Samples a candidate's model, and checks it against the problem."""
