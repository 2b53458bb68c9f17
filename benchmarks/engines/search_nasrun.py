"""Searches with `nasrun.search`, as it is by default."""

from searching import BEST_EPOCH, REQUEST
from tasks import declare

from nasrun import Problem, search

problem = declare(Problem(), "nasrun.search_spaces.DenseSkipCoSpace", REQUEST, pick=BEST_EPOCH)
search(problem, seconds=REQUEST["seconds"], log_dir=".", seed=REQUEST["seed"])
