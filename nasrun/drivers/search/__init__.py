"""The parts of `nasrun.search`."""
