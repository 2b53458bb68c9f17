"""Evaluates with nasrun's `run`."""

from serving import declare, serve

from nasrun import Problem, run
from nasrun.search_spaces import DenseSkipCoSpace

serve(lambda request: run(declare(Problem(), DenseSkipCoSpace, request)))
