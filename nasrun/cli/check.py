"""What `nasrun check` runs and prints."""

import platform

import tensorflow as tf

from nasrun._tf import self_check, switch
from nasrun._tf.paths import FAST, PLAIN
from nasrun.artifacts.result_files import library_versions
from nasrun.distribution.devices import grow_gpu_memory
from nasrun.evaluation import run_trial


def check_installation() -> None:
    """Check both paths, and remember the outcome. It raises if trials cannot run."""
    grow_gpu_memory()
    print("Versions:", ", ".join(f"{name} {each}" for name, each in library_versions().items()))
    print(f"This TensorFlow and Keras are {'' if switch.is_tested() else 'not '}the tested ones.")
    devices = ", ".join(
        each.name.removeprefix("/device:") for each in tf.config.list_logical_devices()
    )
    print(f"Devices: {devices}, on {platform.system()} {platform.machine()}", flush=True)
    faults = {}
    for path in (FAST, PLAIN):
        faults[path.name] = ""
        for name, fault in self_check.check_cases(run_trial, path):
            print(f"{path.name} path, {name}: {fault or 'the same as fit'}", flush=True)
            faults[path.name] = faults[path.name] or fault
    switch.remember(faults)
    path, case = switch.choose_path(lambda each: faults[each.name]), self_check.TIMED
    seconds, of_fit = self_check.compare(run_trial, path, case)
    print(
        f"Trials take the {path.name} path. {case.epochs} epochs of {case.rows:,} rows took "
        f"{seconds:.2f} s, and {of_fit:.2f} s with fit: "
        f"{of_fit / seconds:.1f} times as fast."
    )
