"""Evaluates with nasrun, through each of its interfaces."""

import functools
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import workloads
from dense_skip import OPTIONS
from serving import Request, Timed, serve, several
from spaces import find_space
from tasks import arrays, build_and_sample, config_of, declare, score_of

import nasrun

_REPORTED_TRIALS = 2000


def space_class(request: Request) -> type:
    import keras

    from nasrun import search_spaces

    return find_space(request["space"], search_spaces, keras.layers)


def problem_of(request: Request) -> nasrun.Problem:
    """Return a problem that needs no TensorFlow in this process."""
    space = f"nasrun.search_spaces.{request['space']}"
    return declare(nasrun.Problem(request["seed"]), space, request)


def light_config(request: Request) -> dict[str, Any]:
    rng = random.Random(request["seed"])
    return problem_of(request).gen_config([rng.randint(0, count - 1) for count in OPTIONS])


def evaluate(request: Request) -> Timed:
    import sources

    def tfrecords(request: Request) -> Any:
        files, parse = sources.records(request)
        return [nasrun.TFRecords(each, parse, parses_batches=True) for each in files]

    makers = {"arrays": arrays, "tf.data": sources.pipelines, "records": tfrecords}
    data = (makers.get(request["source"]) or getattr(sources, request["source"]))(request)
    config = config_of(nasrun.Problem(), space_class(request), request, lambda request: data)
    if request.get("extra") == "augment":
        config["augment"] = {"func": sources.add_noise}
    if request.get("extra") == "batch hooks":
        config["hyperparameters"]["callbacks"] = [sources.batch_logger()]
    run = nasrun.run
    return lambda: score_of(request, run(config))


def workload(request: Request) -> Timed:
    return functools.partial(workloads.with_nasrun, *workloads.plain_config(request["extra"]))


def command(request: Request) -> Timed:
    config = light_config(request)
    config["load_data"]["func"] = "tasks.arrays"
    path = Path(request["folder"], "config.json")
    path.write_text(json.dumps(config))
    words = [Path(sys.executable).with_name("nasrun"), "run", path, "--json"]
    return lambda: score_of(
        request, json.loads(subprocess.check_output(words, cwd=Path(__file__).parent))["objective"]
    )


def workers(request: Request) -> Timed:
    def timed() -> float:
        with nasrun.Workers(2) as pool:
            futures = [pool.submit(light_config(each)) for each in several(request)]
        return score_of(request, max(future.result().objective for future in futures))

    return timed


def drive(request: Request) -> Timed:
    from drivers import DRIVERS

    return lambda: score_of(request, DRIVERS[request["extra"]](problem_of(request)))


def sample(request: Request) -> Timed:
    cls = space_class(request)
    return functools.partial(build_and_sample, cls, request)


def predict(request: Request) -> Timed:
    config = light_config(request) | {"log_dir": request["folder"]}
    config["hyperparameters"]["num_steps"] = 1
    folder, x = nasrun.evaluate(config).directory, arrays(request)[1][0]

    def timed() -> None:
        nasrun.load_model(folder).predict(x)

    return timed


def table(request: Request) -> Timed:
    import pandas as pd

    (x, y), path = arrays(request)[0], Path(request["folder"], "table.csv")
    pd.DataFrame(x).add_prefix("x").assign(target=y).to_csv(path, index=False)

    def timed() -> None:
        nasrun.problem_from_table(path, "target")

    return timed


def report(request: Request) -> Timed:
    """Report on a short search, whose table is filled up with pruned trials."""
    import numpy as np
    import pandas as pd

    from nasrun.report.page import write_report

    found = nasrun.search(problem_of(request), 12, prune=False, log_dir=request["folder"])
    rng, count = np.random.default_rng(0), _REPORTED_TRIALS - len(found.results)
    more = found.results.sample(count, replace=True).assign(
        objective=-rng.uniform(0.1, 1, count),
        job_id=np.arange(len(found.results), _REPORTED_TRIALS),
        **{"m:status": "pruned"},
        **{"p:arch_seq": [json.dumps(rng.integers(OPTIONS).tolist()) for _ in range(count)]},
    )
    pd.concat([found.results, more]).to_csv(found.directory / "results.csv", index=False)

    def timed() -> None:
        write_report(found.directory)

    return timed


if __name__ == "__main__":
    tasks = (evaluate, workload, command, workers, drive, predict, table, report)
    serve(space=sample, **{task.__name__: task for task in tasks})
