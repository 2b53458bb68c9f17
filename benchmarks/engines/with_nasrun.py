"""Evaluates with nasrun's `run`."""

from serving import config_of, serve

from nasrun import Problem, run
from nasrun.search_spaces import DenseSkipCoSpace

serve(lambda request: run(config_of(Problem(), DenseSkipCoSpace, request)))
