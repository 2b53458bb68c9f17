"""Finds the ranks of one trial, from what their launcher left in the environment."""

import json
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nasrun.distribution import slurm
from nasrun.errors import ConfigError, describe, missing_extra

LOOPBACK = "127.0.0.1"
_ROLES = ("chief", "worker")


@dataclass(frozen=True)
class Cluster:
    """Each rank's `host:port`, and which of them is this process. Rank 0 is the chief."""

    addresses: Sequence[str]
    rank: int

    @property
    def ranks_on_this_host(self) -> int:
        hosts = [address.rpartition(":")[0] for address in self.addresses]
        return hosts.count(hosts[self.rank])

    def environment(self) -> dict[str, str]:
        """Return the variables from which a new process finds this cluster."""
        task = {"type": "worker", "index": self.rank}
        return {"TF_CONFIG": json.dumps({"cluster": {"worker": [*self.addresses]}, "task": task})}


def find_cluster(environment: Mapping[str, str] = os.environ) -> Cluster:
    """Return the cluster that `TF_CONFIG`, `mpiexec` or `srun` describes, in that order."""
    if environment.get("TF_CONFIG"):
        return _from_tf_config(environment["TF_CONFIG"])
    # Inside a job, mpiexec starts one Slurm task a node, and srun may set PMI's variables too.
    mpi_size = environment.get("OMPI_COMM_WORLD_SIZE") or environment.get("PMI_SIZE")
    tasks = environment.get("SLURM_STEP_NUM_TASKS")
    if mpi_size and (mpi_size != tasks or "HYDRA_CONTROL_FD" in environment):
        return _from_mpi(int(mpi_size))
    if tasks:
        return Cluster(*slurm.addresses_and_rank(environment))
    raise ConfigError(
        "The strategy is 'multi_worker', but this process belongs to no cluster. Start it with "
        "'nasrun run --processes N', mpiexec or srun, or set TF_CONFIG."
    )


def free_ports(count: int) -> list[int]:
    """Return different ports on which nothing listens now."""
    probes = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def _from_tf_config(text: str) -> Cluster:
    try:
        given = json.loads(text)
        roles, task = given["cluster"], given["task"]
        if others := sorted(roles.keys() - set(_ROLES)):
            raise ValueError(f"Every task trains, so there is no use for {others}.")
        ranks = [(role, index) for role in _ROLES for index in range(len(roles.get(role, [])))]
        addresses = [roles[role][index] for role, index in ranks]
        if not all(each.rpartition(":")[2].isdigit() and ":" in each for each in addresses):
            raise ValueError("Each address is host:port.")
        if len(set(addresses)) < len(addresses):
            raise ValueError("Two tasks have one address.")
        if (task["type"], int(task["index"])) not in ranks:
            raise ValueError("The task is not in the cluster.")
        return Cluster(addresses, ranks.index((task["type"], int(task["index"]))))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        example = Cluster(["a:2222", "b:2222"], 0).environment()["TF_CONFIG"]
        raise ConfigError(
            f"Cannot read TF_CONFIG. {describe(error)} Expected something like {example}."
        ) from error


def _from_mpi(size: int) -> Cluster:
    try:
        from mpi4py import MPI
    except ModuleNotFoundError as error:
        raise missing_extra("mpi4py") from error
    world = MPI.COMM_WORLD
    if world.size != size:
        raise ConfigError(
            f"mpiexec started {size} ranks, but mpi4py sees {world.size}: it uses another MPI."
        )
    hosts = world.allgather(socket.gethostname())
    # One rank a host picks the ports, so that no two of them pick the same.
    picks = hosts.index(hosts[world.rank]) == world.rank
    ports = world.allgather(free_ports(hosts.count(hosts[world.rank])) if picks else [])
    name = LOOPBACK if len(set(hosts)) == 1 else None
    return Cluster(
        [f"{name or host}:{ports[hosts.index(host)].pop()}" for host in hosts], world.rank
    )
