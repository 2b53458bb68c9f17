"""Measures what Ray adds to a trial. It starts Ray in a loopback-only network, so it needs root."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workload import digits_config

from nasrun import Workers

sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
TRIALS = 20
CASES = {"bare": (False, False), "with a folder": (True, False), "and on_epoch": (True, True)}


def measure() -> None:
    import on_ray

    on_ray.start_cluster(2)
    # Trials run one at a time, each on one core.
    with Workers(2) as local, Workers(2, "ray") as remote:
        for label, (saves, asks) in CASES.items():
            seconds: dict[Workers, list[tuple[float, float, float]]] = {local: [], remote: []}
            for seed in range(TRIALS):
                config = digits_config(seed) | ({"log_dir": Path.home() / "runs"} if saves else {})
                for pool in (local, remote) if seed % 2 else (remote, local):
                    began, cpu = time.perf_counter(), time.process_time()
                    result = pool.submit(config, (lambda *_: False) if asks else None).result()
                    took = time.perf_counter() - began
                    seconds[pool].append((took, took - result.seconds, time.process_time() - cpu))
            pairs = list(zip(seconds[remote], seconds[local], strict=True))
            whole, outside = (statistics.median(a[i] - b[i] for a, b in pairs) for i in (0, 1))
            caller = statistics.median(each[2] for each in seconds[remote])
            print(
                f"{label}: Ray adds {1000 * whole:.0f} ms, {1000 * outside:.0f} of them outside "
                f"the evaluation; the caller uses {1000 * caller:.0f} ms of CPU"
            )


if __name__ == "__main__":
    if "RAY_TMPDIR" in os.environ and sys.argv[1:] == ["inside"]:
        measure()
    else:
        from namespaces import LOOPBACK_ONLY, ray_environment

        with tempfile.TemporaryDirectory() as home:
            environment = os.environ | ray_environment(Path(home)) | {"RAY_TMPDIR": home}
            subprocess.run([*LOOPBACK_ONLY, sys.executable, __file__, "inside"], env=environment)
