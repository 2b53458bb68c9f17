"""`python -m nasrun` is the `nasrun` command."""

from nasrun.cli.main import app

app(prog_name="nasrun")
