"""Evaluations in warm, isolated processes."""
