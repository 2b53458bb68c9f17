"""Reads a search's folder, and writes one page about it."""
