"""The `nasrun` command."""
