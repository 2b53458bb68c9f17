"""Real processes, and real signals."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import CancelledError
from pathlib import Path

import keras
import loky
import mishaps
import numpy as np
import psutil
import pytest
import tensorflow as tf
from mishaps import Harm, wait_until
from problems import Dense, config, curves, regression, split, stack

from nasrun import ConfigError, DataError, NasrunError, Workers, evaluate, load_model
from nasrun._util import machine
from nasrun.distribution.devices import environments
from nasrun.search_spaces import operation
from nasrun.workers import supervisor


@pytest.fixture(scope="module")
def workers():
    with Workers(2) as pool:
        yield pool


def harmed(kind, **keys):
    return config(hyperparameters={"callbacks": {Harm: {"kind": kind}}}, **keys)


def telling_pid(**keys):
    return config(objective=lambda history: os.getpid(), **keys)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_give_the_results_of_evaluate(workers, tmp_path):
    configs = [config(seed=seed, log_dir=tmp_path) for seed in range(4)]
    results = [future.result() for future in [workers.submit(each) for each in configs]]
    assert sorted(result.directory.name for result in results) == list("0123")
    for seed, result in enumerate(results):
        for name, values in curves(evaluate(config(seed=seed))).items():
            assert result.history[name] == pytest.approx(values, rel=1e-5)
    assert load_model(results[0].directory).model.count_params() == results[0].n_parameters


@pytest.mark.parametrize(
    ("kind", "limits", "status", "message"),
    [
        ("abort", {}, "crashed", "SIGABRT"),
        ("segfault", {}, "crashed", "SIGSEGV"),
        ("kill", {}, "crashed", "SIGKILL"),
        ("exit", {}, "crashed", "3"),
        ("hang", {"seconds": 6}, "timeout", "6 seconds"),
        ("eat", {"memory": 4e8}, "too_large", "0.4 GB"),
    ],
)
def test_a_trial_that_harms_its_worker_costs_only_itself(
    workers, tmp_path, kind, limits, status, message
):
    before = workers.submit(config())
    victim = workers.submit(harmed(kind, limits=limits, log_dir=tmp_path))
    after = [workers.submit(config()) for _ in range(2)]
    result = victim.result()
    assert (result.status, result.objective, len(result.history["loss"])) == (status, -10, 1)
    assert message in result.error
    assert json.loads((result.directory / "result.json").read_text())["status"] == status
    assert len({future.result().objective for future in [before, *after]} - {-10}) == 1
    assert all(future.result().status == "ok" for future in [before, *after])


def test_a_loader_that_hangs_or_crashes_is_an_error_unless_it_is_searched(workers, tmp_path):
    hanging = config(
        load_data={"func": lambda size=0: mishaps.HARMS["hang"]()}, limits={"seconds": 0.5}
    )
    crashing = config(load_data={"func": lambda: os.abort()}, log_dir=tmp_path, job_id=0)
    own = {"load_data": hanging["load_data"] | {"kwargs": {"size": 1}}}
    own["searched"] = {"size": [["load_data", "kwargs", "size"]]}
    futures = [workers.submit(each) for each in (crashing, hanging, hanging | own)]
    with pytest.raises(NasrunError, match=r"loading the data\. .*SIGABRT"):
        futures[0].result()
    with pytest.raises(DataError, match=r"0\.5 seconds while loading"):
        futures[1].result()
    assert (futures[2].result().status, futures[2].result().objective) == ("timeout", -10)
    assert not list(tmp_path.glob("trials/*"))


def test_a_worker_killed_while_it_loads_the_data_costs_no_trial(workers, tmp_path):
    def load():
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return regression()

    settings = config(load_data={"func": load}, log_dir=tmp_path, job_id=0)
    assert workers.submit(settings).result().status == "ok"


def test_without_limits_a_trial_is_stopped_before_the_memory_runs_out(workers, monkeypatch):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    used = sum(map(machine.private_memory, filter(lambda each: is_running(each.pid), processes)))
    monkeypatch.setattr(machine, "total_memory", lambda: used + 1.5e9)
    result = workers.submit(harmed("eat")).result()
    assert (result.status, "run out of memory" in result.error) == ("too_large", True)


def test_a_network_larger_than_the_machine_is_too_large_without_limits(workers):
    width = int((machine.total_memory() / 8) ** 0.5)
    result = workers.submit(config(space=stack(Dense(width), Dense(width), Dense(1)))).result()
    assert (result.status, "needs about" in result.error) == ("too_large", True)


def test_a_worker_killed_while_idle_costs_no_trial(workers):
    os.kill(int(workers.submit(telling_pid()).result().objective), signal.SIGKILL)
    futures = [workers.submit(config()) for _ in range(4)]
    assert [future.result().status for future in futures] == ["ok"] * 4


def test_a_crashed_trial_resumes(workers, tmp_path):
    (tmp_path / "flag").touch()
    harm = {Harm: {"kind": "kill", "flag": str(tmp_path / "flag")}}
    settings = config(hyperparameters={"callbacks": harm}, log_dir=tmp_path, job_id=0, resume=True)
    assert workers.submit(settings).result().status == "crashed"
    (tmp_path / "flag").unlink()
    epochs = []
    result = workers.submit(settings, lambda epoch, objective: epochs.append(epoch)).result()
    assert (epochs, curves(result)) == ([2], curves(workers.submit(config()).result()))


def test_mistakes_reach_the_caller(workers):
    with pytest.raises(ConfigError, match="val_r2"):
        workers.submit(config(objective="val_R2")).result()
    with pytest.raises(DataError, match="rows"):
        workers.submit(config(((np.ones(2), np.ones(3)),) * 2)).result()
    with pytest.raises(ConfigError, match="cannot be sent"):
        workers.submit(config(threading.Lock()))
    with pytest.raises(ZeroDivisionError):
        workers.submit(config(), lambda epoch, objective: 1 / 0).result()
    assert workers.submit(config(), lambda epoch, objective: True).result().status == "pruned"


@pytest.mark.parametrize(("streams", "most"), [(False, 1), (True, 2)])
def test_the_data_is_loaded_once(workers, tmp_path, streams, most):
    def load(rows):
        with (tmp_path / str(rows)).open("a") as file:
            file.write(".")
        data = regression(rows)
        return [tf.data.Dataset.from_tensor_slices(pair) for pair in data] if streams else data

    futures = [
        workers.submit(config(load_data={"func": load, "kwargs": {"rows": rows}}))
        for rows in (40, 50) * 4
    ]
    scores = [future.result().objective for future in futures]
    assert scores == scores[:2] * 4 != scores[::-1]
    assert all(1 <= len(path.read_text()) <= most for path in tmp_path.iterdir())


@pytest.mark.parametrize("origin", ["loader", "config", "memory map"])
def test_large_arrays_are_mapped_from_one_file(workers, tmp_path, origin):
    def make():
        x = np.random.default_rng(0).normal(size=(3000, 200)).astype("float32")
        return split(x[:, ::2], x[:, :1], 2800)

    def mapped_files(history):
        paths = {each.path for each in psutil.Process().memory_maps()}
        (tmp_path / f"{os.getpid()}.json").write_text(json.dumps(sorted(paths)))
        return history["val_loss"][-1]

    def from_file():
        x = np.load(tmp_path / "x.npy", mmap_mode="r")
        return split(x[:, ::2], x[:, :1], 2800)

    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(3000, 200)).astype("float32"))
    data = make()
    load = {"loader": make, "config": lambda: data, "memory map": from_file}[origin]
    settings = config(
        load_data={"func": load}, objective=mapped_files, hyperparameters={"batch_size": 512}
    )
    scores = set()
    while len(list(tmp_path.glob("*.json"))) < 2:
        scores |= {
            future.result().objective for future in [workers.submit(settings) for _ in range(2)]
        }
    first, second = (set(json.loads(path.read_text())) for path in tmp_path.glob("*.json"))
    shared = [path for path in first & second if path.endswith((".array", "x.npy"))]
    assert any(os.path.getsize(path) >= 2800 * 100 * 4 for path in shared)
    assert (str(tmp_path / "x.npy") in shared) == (origin == "memory map")
    assert list(scores) == [
        pytest.approx(
            evaluate(config(data, hyperparameters={"batch_size": 512})).history["val_loss"][-1],
            rel=1e-4,
        )
    ]


def test_a_worker_that_leaks_is_replaced(monkeypatch):
    def leak(history):
        os.leaked = [*getattr(os, "leaked", []), np.ones(60 * 2**20, np.uint8)]
        return os.getpid()

    monkeypatch.setattr(supervisor, "LEAK_BYTES", 100 * 2**20)
    with Workers(1) as pool:
        pids = [int(pool.submit(config(objective=leak)).result().objective) for _ in range(4)]
    assert pids[0] == pids[1] == pids[2] != pids[3]
    assert not any(map(is_running, pids))
    with pytest.raises(NasrunError, match="closed"):
        pool.submit(config())


def test_an_error_in_the_block_ends_the_trials_at_once():
    started = threading.Event()
    with pytest.raises(KeyboardInterrupt), Workers(1) as pool:  # noqa: PT012
        futures = [pool.submit(harmed("hang"), lambda *_: started.set()) for _ in range(2)]
        started.wait()
        raise KeyboardInterrupt
    for future in futures:
        with pytest.raises(CancelledError):
            future.result()


SCRIPT = """
import os, sys, tempfile
tempfile.tempdir = sys.argv[1]
import nasrun

def load():
    import numpy as np
    x = np.ones((9000, 40))
    return (x, x[:, 0]), (x[:9], x[:9, 0])

def hang(history):
    import ctypes
    print(os.getpid(), flush=True)
    ctypes.PyDLL(None).sleep(300)

with nasrun.Workers(1) as workers:  # no guard on __main__ is needed
    assert "tensorflow" not in sys.modules
    space = {"class": "nasrun.search_spaces.OneLayerSpace"}
    config = {"load_data": {"func": load}, "search_space": space, "loss": "mse"}
    workers.submit(config | {"objective": hang})
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_no_process_and_no_file_outlives_the_parent(tmp_path, number):
    parent = mishaps.start(SCRIPT, tmp_path)
    worker = int(parent.stdout.readline())
    family = [each.pid for each in psutil.Process(parent.pid).children(recursive=True)]
    assert worker in family
    assert list(tmp_path.rglob("*.array"))
    parent.send_signal(number)
    assert parent.wait() == -number
    wait_until(lambda: not any(map(is_running, family)))
    assert not list(tmp_path.glob("nasrun*"))


def test_cores_and_gpus_are_shared_out_evenly():
    def shares(workers, cores, gpus, name):
        return [each[name] for each in environments(workers, cores, list(gpus))]

    assert shares(3, 8, "", "TF_NUM_INTRAOP_THREADS") == ["2"] * 3
    assert shares(3, 2, "", "TF_NUM_INTRAOP_THREADS") == ["1"] * 3
    assert shares(2, 8, "0135", "CUDA_VISIBLE_DEVICES") == ["0,1", "3,5"]
    assert shares(3, 8, "45", "CUDA_VISIBLE_DEVICES") == ["4", "5", "4"]


def test_a_worker_uses_its_share_of_the_cores(monkeypatch):
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "5")
    monkeypatch.setattr(loky, "cpu_count", lambda: 3)
    threads = config(objective=lambda history: int(os.environ["TF_NUM_INTRAOP_THREADS"]))
    with Workers(1) as pool:
        assert pool.submit(threads).result().objective == 3


def test_the_limits_of_control_groups_are_found(tmp_path):
    files = {
        "job/memory.max": "8000\n",
        "job/step/memory.max": "max\n",
        "memory/old/memory.limit_in_bytes": "5000\n",
    }
    for name, text in files.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    assert machine.cgroup_limits("0::/job/step\n", tmp_path) == [8000]
    assert machine.cgroup_limits("4:cpu,memory:/old\n3:pids:/job\n", tmp_path) == [5000]


def test_a_loaders_changes_to_a_shared_array_count(workers):
    x = np.random.default_rng(0).normal(size=(300, 500))
    y, x[:, 7] = x[:, 0].copy(), -9999

    def load():
        x[x == -9999] = 0
        return (x, y), (x[:20], y[:20])

    score = workers.submit(config(load_data={"func": load})).result().objective
    assert x[0, 7] == -9999
    assert score == pytest.approx(evaluate(config(load_data={"func": load})).objective, abs=1e-4)


def test_an_overwritten_memory_map_is_loaded_again(workers, tmp_path):
    def load(seed):
        x = np.random.default_rng(seed).normal(size=(400, 500))
        np.save(tmp_path / "x.npy", x)
        return split(np.load(tmp_path / "x.npy", mmap_mode="r"), x[:, 0], 380)

    configs = [config(load_data={"func": load, "kwargs": {"seed": seed}}) for seed in (1, 2, 1)]
    scores = [workers.submit(each).result().objective for each in configs]
    assert scores[0] == scores[2] != scores[1]


def test_a_pipeline_that_shuffles_itself_gives_every_trial_the_same_start(workers):
    def load():
        train, valid = regression()
        return tf.data.Dataset.from_tensor_slices(train).shuffle(70, seed=1), valid

    settings = config(load_data={"func": load})
    scores = [workers.submit(settings).result().objective for _ in range(4)]
    assert scores == [pytest.approx(evaluate(settings).objective, abs=1e-5)] * 4


def test_a_trial_sees_the_callers_directory_and_variables(workers, tmp_path, monkeypatch):
    def load():
        return regression(int(Path("rows").read_text()) + int(os.environ["MORE_ROWS"]))

    monkeypatch.chdir(tmp_path)
    Path("rows").write_text("30")
    for more in (1, 9):
        monkeypatch.setenv("MORE_ROWS", str(more))
        result = workers.submit(config(load_data={"func": load}, log_dir="logs")).result()
        assert result.objective == pytest.approx(
            evaluate(config(regression(30 + more))).objective, abs=1e-5
        )
        assert result.directory.parent == tmp_path / "logs/trials"


def test_what_a_crashed_trial_started_is_ended_too(workers, tmp_path):
    def start_and_crash(history):
        (tmp_path / "pid").write_text(str(subprocess.Popen(["sleep", "300"]).pid))
        os._exit(1)

    assert workers.submit(config(objective=start_and_crash)).result().status == "crashed"
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_a_large_array_that_was_changed_in_place_is_shared_anew(workers):
    x = np.random.default_rng(0).normal(size=(300, 500))
    settings = config(split(x, x[:, :1], 280))
    first = workers.submit(settings).result().objective
    x[:, 1:] = 0
    second = workers.submit(settings).result().objective
    assert first != second == pytest.approx(evaluate(settings).objective, abs=1e-4)


def test_an_augmenter_may_branch_on_a_tensor(workers):
    def sometimes_flip(inputs, outputs):
        if outputs[0] > 0:
            outputs = -outputs
        return inputs, outputs

    settings = config(augment={"func": sometimes_flip})
    expected = evaluate(settings).objective
    assert workers.submit(settings).result(120).objective == pytest.approx(expected, abs=1e-5)


def test_data_that_differs_for_each_trial_does_not_fill_the_disk(workers):
    def load(seed):
        x = np.random.default_rng(seed).normal(size=(300, 500))
        return split(x, x[:, :1], 280)

    folder, counts = workers._backend._pickler.folder, []
    for seed in range(14):
        for each in folder.glob("*.arrays"):
            os.utime(each, (0, each.stat().st_mtime - 10))
        result = workers.submit(config(load_data={"func": load, "kwargs": {"seed": seed}})).result()
        assert result.status == "ok"
        counts.append(len(list(folder.glob("*.arrays"))))
    assert counts[-1] == counts[-4] < 14


def test_a_worker_that_cannot_start_fails_its_trial(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(24, "Too many open files")

    monkeypatch.setattr(supervisor.multiprocessing, "Pipe", refuse)
    with Workers(1) as pool, pytest.raises(OSError, match="open files"):
        pool.submit(config()).result(30)


def test_a_pool_that_is_dropped_ends_its_workers():
    before = set(psutil.Process().children())
    pool = Workers(1)
    wait_until(lambda: set(psutil.Process().children()) - before)
    threads, folder = pool._threads, pool._backend._pickler.folder
    del pool
    wait_until(lambda: not (folder.exists() or any(thread.is_alive() for thread in threads)))


def test_a_small_network_may_branch_and_call_functions_on_one_thread(workers):
    def halve(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: x / 2, lambda: tf.function(tf.divide)(x, 2.0))

    def score(function):
        space = stack(Dense(3), operation(keras.layers.Lambda)(function, (3,)), Dense(1))
        return workers.submit(config(space=space)).result(120).objective

    assert score(halve) == pytest.approx(score(lambda x: x / 2), abs=1e-5)
