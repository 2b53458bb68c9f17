"""Finding the ranks, and sharing out the rows."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import config

from nasrun import ConfigError, Workers, evaluate
from nasrun.data.shards import Shard
from nasrun.distribution.cluster import Cluster, find_cluster
from nasrun.distribution.slurm import expand_hosts

STEP = {
    "SLURM_JOB_ID": "81723",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NODELIST": "cn[09-10],fat1",
    "SLURM_STEP_TASKS_PER_NODE": "2(x2),1",
    "SLURM_STEP_NUM_TASKS": "5",
    "SLURM_NODEID": "1",
    "SLURM_LOCALID": "1",
}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a", "a"),
        ("gpu[08-10,12],b", "gpu08 gpu09 gpu10 gpu12 b"),
        ("r[1-2]n[9-10]-ib", "r1n9-ib r1n10-ib r2n9-ib r2n10-ib"),
    ],
)
def test_host_lists_expand_as_in_scontrol(text, names):
    assert expand_hosts(text) == names.split()


@pytest.mark.parametrize("extra", [{}, {"PMI_SIZE": "5"}], ids=["srun", "srun --mpi=pmi2"])
def test_slurm_ranks_are_numbered_host_by_host_with_a_port_each(extra):
    cluster = find_cluster(STEP | extra)
    assert [each.split(":")[0] for each in cluster.addresses] == "cn09 cn09 cn10 cn10 fat1".split()
    assert (cluster.rank, cluster.ranks_on_this_host, len(set(cluster.addresses))) == (3, 2, 5)
    next_step = find_cluster(STEP | {"SLURM_STEP_ID": "1"})
    assert not set(cluster.addresses) & set(next_step.addresses)


def test_tf_config_comes_first_and_its_chief_is_rank_0():
    given = {
        "cluster": {"worker": ["b:1"], "chief": ["a:1"]},
        "task": {"type": "worker", "index": 0},
    }
    assert find_cluster(STEP | {"TF_CONFIG": json.dumps(given)}) == Cluster(["a:1", "b:1"], 1)


@pytest.mark.parametrize(
    ("cluster", "index", "cause"),
    [
        ({"worker": ["a:1"], "ps": ["b:1"]}, 0, "ps"),
        ({"worker": ["a", "b"]}, 0, "host:port"),
        ({"worker": ["a:1", "a:1"]}, 0, "one address"),
        ({"worker": ["a:1"]}, 1, "not in the cluster"),
    ],
)
def test_a_bad_tf_config_is_refused_with_its_cause(cluster, index, cause):
    text = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
    with pytest.raises(ConfigError, match=cause):
        find_cluster({"TF_CONFIG": text})


def test_a_cluster_is_never_guessed(monkeypatch):
    with pytest.raises(ConfigError, match="belongs to no cluster"):
        evaluate(config(strategy="multi_worker"))
    for name, value in STEP.items():
        monkeypatch.setenv(name, value)
    assert evaluate(config()).replicas == 1


def test_local_workers_refuse_a_trial_that_would_span_processes():
    with Workers(1) as workers, pytest.raises(ConfigError, match="each worker is one process"):
        workers.submit(config(strategy="multi_worker"))


@given(st.integers(1, 200), st.integers(1, 9), st.integers(1, 40))
def test_the_parts_hold_every_row_once(rows, ranks, batch):
    parts = [Shard(rank, ranks, batch) for rank in range(ranks)]
    dealt = [
        place % ranks
        for start in range(0, rows, batch)
        for place in range(min(batch, rows - start))
    ]
    assert parts[0].owners(0, rows).tolist() == dealt
    assert [part.count(rows) for part in parts] == np.bincount(dealt, minlength=ranks).tolist()
    assert [row for part in parts for row in part.span(rows)] == list(range(rows))
