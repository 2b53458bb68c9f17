"""Reads a job step from Slurm's variables. TensorFlow's resolver fails on nodes without GPUs."""

import itertools
import re
from collections.abc import Mapping

from nasrun.errors import ConfigError, describe

# Below the kernel's own range, with room for a host's ranks, and apart for neighbouring steps.
_FIRST_PORT, _PORT_BLOCKS, _PORTS_PER_BLOCK = 10_000, 173, 128


def addresses_and_rank(environment: Mapping[str, str]) -> tuple[list[str], int]:
    """Return every task's address, and this one's rank. Ranks are numbered host by host."""
    try:
        hosts = expand_hosts(environment["SLURM_STEP_NODELIST"])
        tasks = _expand_counts(environment["SLURM_STEP_TASKS_PER_NODE"])
        block = int(environment["SLURM_JOB_ID"]) * 31 + int(environment["SLURM_STEP_ID"])
        port = _FIRST_PORT + block % _PORT_BLOCKS * _PORTS_PER_BLOCK
        addresses = [
            f"{host}:{port + local}"
            for host, count in zip(hosts, tasks, strict=True)
            for local in range(count)
        ]
        earlier = sum(tasks[: int(environment["SLURM_NODEID"])])
        return addresses, earlier + int(environment["SLURM_LOCALID"])
    except (KeyError, ValueError) as error:
        raise ConfigError(f"Cannot read Slurm's variables. {describe(error)}") from error


def expand_hosts(hosts: str) -> list[str]:
    """Return the names in a list such as `gpu[08-10,12],rack[1-2]n[1-2]`."""
    names: list[str] = []
    for pattern in re.findall(r"(?:\[.*?\]|[^,])+", hosts):
        pieces = enumerate(re.split(r"\[(.*?)\]", pattern))
        options = [_numbers(piece) if place % 2 else [piece] for place, piece in pieces]
        names += map("".join, itertools.product(*options))
    return names


def _numbers(ranges: str) -> list[str]:
    ends = [each.split("-") for each in ranges.split(",")]
    return [
        str(number).zfill(len(each[0]))
        for each in ends
        for number in range(int(each[0]), int(each[-1]) + 1)
    ]


def _expand_counts(counts: str) -> list[int]:
    """Return the numbers in a list such as `2(x3),1`."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    return [int(count) for count, times in groups for _ in range(int(times or 1))]
