import csv
import json
import math
import shutil
import subprocess

import keras
import mishaps
import numpy as np
import pytest
from problems import Dense, config, stack

from nasrun import ConfigError, evaluate
from nasrun.artifacts.folder import open_folder
from nasrun.config import Config


def strict_json(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(path.read_text(), parse_constant=refuse)


def test_a_folder_records_the_trial(tmp_path):
    settings = {"replicas": 2, "lsr_batch_size": True, "lsr_learning_rate": True}
    result = evaluate(config(log_dir=str(tmp_path), hyperparameters=settings, seed=None))
    folder = tmp_path / "trials" / "0"
    assert result.directory == folder
    assert {each.name for each in folder.glob("[!.]*")} == {
        *("config.json", "result.json", "history.csv", "summary.txt"),
        *("model.keras", "preprocessing.json", "checkpoint.npz"),
    }
    declared, recorded = strict_json(folder / "config.json"), strict_json(folder / "result.json")
    assert declared["format"] == recorded["format"] == 1
    assert declared["config"]["search_space"]["class"].endswith(".FeedForwardSpace")
    assert (declared["seed"], declared["arch_seq"]) == (result.seed, result.arch_seq)
    assert (recorded["batch_size"], recorded["learning_rate"]) == (32, 0.02)
    assert (recorded["objective"], recorded["history"]) == (result.objective, result.history)
    assert recorded["versions"]["keras"] == keras.__version__
    assert f"{result.n_parameters} weights" in (folder / "summary.txt").read_text()
    rows = list(csv.DictReader((folder / "history.csv").read_text().splitlines()))
    assert [float(row["val_r2"]) for row in rows] == result.history["val_r2"]


def test_two_trials_in_one_log_dir_get_a_folder_each_and_none_is_overwritten(tmp_path):
    names = [
        evaluate(config(log_dir=tmp_path, **keys)).directory.name for keys in ({}, {}, {"id": "a"})
    ]
    assert names == ["0", "1", "a"]
    before = (tmp_path / "trials/1/result.json").read_bytes()
    with pytest.raises(ConfigError, match="exists"):
        evaluate(config(log_dir=tmp_path, job_id=1))
    assert (tmp_path / "trials/1/result.json").read_bytes() == before


CLAIM = """
import sys
from nasrun.artifacts.folder import open_folder
from nasrun.config import Config
calls = {"load_data": {"func": print}, "search_space": {"class": print}}
settings = Config.parse({**calls, "loss": "mse", "objective": "r2", "log_dir": sys.argv[1]})
print(flush=True)
sys.stdin.read()
for _ in range(150):
    with open_folder(settings) as folder:
        print(folder.path.name)
"""


def test_processes_that_race_never_claim_the_same_folder(tmp_path):
    racers = [mishaps.start(CLAIM, tmp_path, stdin=subprocess.PIPE) for _ in range(4)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    claimed = [int(name) for racer in racers for name in racer.stdout.read().split()]
    assert [racer.wait() for racer in racers] == [0] * 4
    assert sorted(claimed) == list(range(600))


def test_a_running_trial_cannot_be_resumed_twice(tmp_path):
    settings = config(log_dir=tmp_path, job_id=0, resume=True)
    with open_folder(Config.parse(settings)), pytest.raises(ConfigError, match="is running"):
        evaluate(settings)


@pytest.mark.parametrize("job_id", ["../up", "a/b", "", ".", "..", "/root"])
def test_a_job_id_cannot_leave_the_log_dir(tmp_path, job_id):
    with pytest.raises(ConfigError, match="job_id"):
        evaluate(config(log_dir=tmp_path, job_id=job_id))


def test_a_mistake_leaves_the_job_id_free(tmp_path):
    with pytest.raises(ConfigError, match="shape"):
        evaluate(config(log_dir=tmp_path, job_id=7, space=stack(Dense(3))))
    assert evaluate(config(log_dir=tmp_path, job_id=7)).status == "ok"


def test_an_error_is_recorded_with_its_traceback_in_strict_json(tmp_path):
    def fail_later(epoch, logs):
        logs["=cmd()"] = np.float32("inf") if epoch else math.nan
        return 1 / (2 - epoch)

    hooks = {"LambdaCallback": {"on_epoch_end": fail_later}}
    settings = {"callbacks": hooks, "num_epochs": np.int64(4), "momentum": np.float32(0.5)}
    with pytest.raises(ConfigError, match="ZeroDivisionError"):
        evaluate(config(log_dir=tmp_path, hyperparameters=settings, objective="-val_loss"))
    folder = tmp_path / "trials/0"
    recorded = strict_json(folder / "result.json")
    assert (recorded["status"], recorded["objective"]) == ("failed", "-Infinity")
    assert "1 / (2 - epoch)" in recorded["traceback"]
    assert recorded["history"]["=cmd()"] == ["NaN", "Infinity", "NaN"]
    assert strict_json(folder / "config.json")["config"]["hyperparameters"]["momentum"] == 0.5
    assert ",'=cmd()" in (folder / "history.csv").read_text()
    assert not (folder / "model.keras").exists()


FILL_THE_DISK = """
import json, pathlib, shutil, subprocess, sys
import nasrun, problems
disk = pathlib.Path(sys.argv[1])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
settings = problems.config(log_dir=disk, job_id=0, resume=True)
nasrun.evaluate(settings)
kept = {path: path.read_bytes() for path in disk.glob("trials/0/[rm]*")}

def fill(room):
    (disk / "ballast").write_bytes(b"")
    free = shutil.disk_usage(disk).free
    (disk / "ballast").write_bytes(bytes(free - room))

report = []
for job, room in [(0, 4096), *((job, (job - 1) * 8192) for job in range(1, 11))]:
    fill(room)
    settings["hyperparameters"]["num_epochs"] = 3
    try:
        nasrun.evaluate(settings | {"job_id": job})
    except nasrun.StorageError as error:
        report.append([str(error), error.result and error.result.status])
assert kept and all(path.read_bytes() == content for path, content in kept.items())
assert not list(disk.rglob(".partial*"))
assert all(json.loads(path.read_text()) for path in disk.rglob("*.json"))
(disk / "ballast").unlink()
assert len({nasrun.evaluate(settings | {"job_id": job}).objective for job in range(11)}) == 1
print(json.dumps(report))
"""


def test_a_full_disk_is_a_clear_error_and_earlier_records_stay_whole(tmp_path):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private_mounts, "true"]).returncode:
        pytest.skip("cannot mount a small disk here")
    process = mishaps.start(mishaps.with_keras(FILL_THE_DISK), tmp_path, prefix=private_mounts)
    report = json.loads(process.communicate()[0])
    assert all("No space left" in message and str(tmp_path) in message for message, _ in report)
    failed = {message.partition(":")[0].rpartition("/")[2]: status for message, status in report}
    assert (failed["config.json"], failed["checkpoint.npz"], failed["model.keras"]) == (
        None,
        None,
        "ok",
    )
