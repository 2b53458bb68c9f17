"""Real processes train one trial together."""

import functools
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import ranked
from mishaps import ENVIRONMENT, start, wait_until, with_keras
from namespaces import UNSHARE, needs_namespace
from problems import assert_same_weights, curves

from nasrun import ClusterError, ConfigError, DataError, evaluate, load_model
from nasrun.cli.config_files import read_config
from nasrun.distribution.cluster import Cluster, free_ports

pytestmark = pytest.mark.long

RANK = [sys.executable, "-c", with_keras("import sys, ranked; ranked.main(*sys.argv[1:])")]
BIN = Path(sys.executable).parent
SAME = [case.__name__ for case in ranked.LIKE_ONE_PROCESS]
TROUBLES = (
    "unbuildable failing_on_the_chief slow_on_one_rank out_of_time unseeded other_config "
    "other_data other_order other_files other_loss pruned chosen_callback_failing"
).split()
LAUNCH = "import sys, nasrun.cli.launcher as it; exit(it.launch(sys.argv[2:], int(sys.argv[1])))"
STARTS = {
    "launcher, 2": ([sys.executable, "-c", LAUNCH, "2"], [*SAME, "scaled", "counted"]),
    "launcher, 3": ([sys.executable, "-c", LAUNCH, "3"], [*TROUBLES, *SAME, "scaled", "counted"]),
    "mpiexec, 2": ([BIN / "mpiexec", "-n", "2"], ["declared", "normalised"]),
    "mpiexec, 3": ([BIN / "mpiexec", "-n", "3"], ["plain", "normalised"]),
}


def outcomes_in(folder):
    return [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.pickle"))]


def assert_like_one_process(results, folder, name, **hyperparameters):
    config = getattr(ranked, name)(folder) | {"log_dir": folder / "alone"}
    config["hyperparameters"] |= {"replicas": 1} | hyperparameters
    alone = evaluate(config)
    assert all(result == results[0] for result in results), name
    assert results[0].status == "ok", (name, results[0].traceback)
    assert (results[0].batch_size, results[0].best_epoch) == (alone.batch_size, alone.best_epoch)
    for key, values in curves(alone).items():
        assert results[0].history[key] == pytest.approx(values, abs=1e-5, rel=1e-5), (name, key)
    weights = [load_model(each.directory).model.get_weights() for each in (results[0], alone)]
    assert_same_weights(*weights)


@pytest.mark.parametrize("how", STARTS)
def test_ranks_reach_the_weights_of_one_process_for_several_trials_in_a_row(how, tmp_path):
    (prefix, names), count = STARTS[how], int(how[-1])
    ranked.write_shards(tmp_path)
    command = [*prefix, *RANK, tmp_path, *names]
    subprocess.run(command, env=ENVIRONMENT, check=True, timeout=300)
    ranks = outcomes_in(tmp_path)
    assert len(ranks) == count
    assert [each.name for each in tmp_path.glob("rank_*")] == ["rank_0"]
    for name in names:
        results = [each[name] for each in ranks]
        if name in TROUBLES:
            check_trouble(name, results)
        elif name == "counted":
            assert {results[0].history[key][0] for key in ("rows", "distinct", "val_distinct")} == {
                49
            }
        else:
            scaling = {"replicas": count} if name == "scaled" else {}
            assert_like_one_process(results, tmp_path, name, **scaling)
            assert results[0].replicas == count * (2 if name == "replicated" else 1)


def check_trouble(name, results):
    errors = {
        "failing_on_the_chief": (ConfigError, "ZeroDivisionError"),
        "other_config": (ConfigError, "learning_rate was 0.1"),
        "other_data": (DataError, "other data than the chief"),
        "other_order": (DataError, "different orders"),
        "other_files": (DataError, "different orders"),
        "other_loss": (ConfigError, "another loss or update"),
    }
    if name in errors:
        kind, words = errors[name]
        assert all(isinstance(each, kind) and words in str(each) for each in results), results
        return
    endings = {
        "unbuildable": ("unbuildable", 0),
        "chosen_callback_failing": ("failed", 1),
        "slow_on_one_rank": ("timeout", 0),
        "out_of_time": ("ok", 1),
        "unseeded": ("ok", 2),
        "pruned": ("pruned", 2),
    }
    assert all(result == results[0] for result in results), name
    assert (results[0].status, len(results[0].history.get("loss", []))) == endings[name], name


@needs_namespace
def test_two_hosts_joined_by_a_cable_reach_the_weights_of_one_process(tmp_path):
    script = """
        unshare --net sleep 600 & other=$!
        until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do :; done
        there="nsenter --target $other --net"
        ip link add here type veth peer name there netns $other
        ip address add 10.9.0.1/24 dev here; $there ip address add 10.9.0.2/24 dev there
        ip link set here up; ip link set lo up
        $there ip link set there up; $there ip link set lo up
        TF_CONFIG=$SECOND $there "$@" & second=$!
        TF_CONFIG=$FIRST "$@"; wait $second
    """
    first, second = (Cluster(["10.9.0.1:2222", "10.9.0.2:2222"], rank) for rank in (0, 1))
    hosts = {"FIRST": first.environment()["TF_CONFIG"], "SECOND": second.environment()["TF_CONFIG"]}
    names = ["plain", "normalised"]
    command = [*UNSHARE, "sh", "-ec", script, "sh", *RANK, tmp_path, *names]
    subprocess.run(command, env=ENVIRONMENT | hosts, check=True, timeout=300)
    for name in names:
        first_result, second_result = (each[name] for each in outcomes_in(tmp_path))
        assert_like_one_process([first_result, second_result], tmp_path, name)


@pytest.fixture
def long_trial(tmp_path, monkeypatch):
    """A config file whose chief stops in the middle of its second epoch, while `hold` exists."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    hold = {"mishaps.Hold": {"flag": str(tmp_path / "hold")}}
    settings = ranked.plain(tmp_path) | {"load_data": {"func": "problems.regression"}}
    settings["search_space"]["class"] = "nasrun.search_spaces.FeedForwardSpace"
    settings["hyperparameters"]["callbacks"] = hold
    Path("trial.json").write_text(json.dumps(settings | {"log_dir": "runs", "job_id": 0}))
    Path("hold").touch()
    return tmp_path / "trial.json"


def test_the_launcher_ends_with_a_killed_rank_and_resumes_on_more_ranks(long_trial):
    command = [BIN / "nasrun", "run", long_trial, "--processes"]
    run = functools.partial(subprocess.Popen, env=ENVIRONMENT, text=True, stdout=subprocess.PIPE)
    launcher = run([*command, "2"], stderr=subprocess.PIPE)
    wait_until(Path("hold.reached").exists, 120)
    ranks = sorted(psutil.Process(launcher.pid).children(), key=lambda each: each.pid)
    ranks[-1].kill()
    assert "Rank 1 ended with SIGKILL" in launcher.communicate(timeout=30)[1]
    assert launcher.returncode == 1
    assert not any(each.is_running() for each in ranks)

    Path("hold").unlink()
    lines = run([*command, "3", "--resume"]).communicate(timeout=120)[0].splitlines()
    unbroken = evaluate(read_config(long_trial, ["job_id=1"]))
    assert [line[:4] for line in lines].count("FoM:") == 1
    assert float(lines[-1].removeprefix("FoM: ")) == pytest.approx(unbroken.objective, abs=1e-5)
    assert_same_weights(*(load_model(f"runs/trials/{job}").model.get_weights() for job in (0, 1)))
    assert Path("hold.epochs").read_text().split() == ["0", "1", "1", "2", "0", "1", "2"]


@pytest.mark.parametrize(
    ("victim", "harm"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGSTOP)]
)
def test_without_a_launcher_a_lost_rank_is_an_error_on_the_other(long_trial, victim, harm):
    script = """
import json, os, sys, nasrun
os.environ["TF_CONFIG"] = sys.argv[2]
for attempt in range(2):
    try:
        nasrun.run(json.load(open(sys.argv[1])) | {"strategy": "multi_worker"})
    except nasrun.NasrunError as error:
        print(type(error).__name__)
"""
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    clusters = [Cluster(addresses, rank).environment()["TF_CONFIG"] for rank in (0, 1)]
    ranks = [start(with_keras(script), long_trial, cluster) for cluster in clusters]
    try:
        wait_until(Path("hold.reached").exists, 120)
        os.kill(ranks[victim].pid, harm)
        time.sleep(0.2)
        Path("hold").unlink()
        assert ranks[1 - victim].communicate(timeout=90)[0].split() == [ClusterError.__name__] * 2
        assert Path("runs/trials/0/checkpoint.npz").exists()
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
