"""Shows that a stream's size does not change a trial's peak memory."""

import resource
import subprocess
import sys
from pathlib import Path
from typing import Any


def train_on_stream(rows: int) -> None:
    import tensorflow as tf

    from nasrun import evaluate

    def batch(number: Any) -> Any:
        x = tf.random.stateless_normal([1000, 250], [number, 0])
        return tf.ensure_shape(x, [None, 250]), x[:, :1]

    data = [tf.data.Dataset.range(count).map(batch).rebatch(999) for count in (rows // 1000, 2)]
    space = {"class": "nasrun.search_spaces.DenseSkipCoSpace", "kwargs": {"num_layers": 2}}
    config = {"load_data": {"func": lambda: data}, "search_space": space, "seed": 0}
    config |= {"hyperparameters": {"batch_size": 256}, "loss": "mse", "objective": "-val_loss"}
    assert evaluate(config).status == "ok"
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


def main() -> None:
    commands = [
        [sys.executable, "-c", f"import streams; streams.train_on_stream({rows})"]
        for rows in (200_000, 2_000_000)
    ]
    small, large = (
        int(subprocess.check_output(each, cwd=Path(__file__).parent)) for each in commands
    )
    print(
        f"Peak memory: {small} MB on a stream of 0.2 GB, {large} MB on 2 GB ({large / small:.2f}x)."
    )


if __name__ == "__main__":
    main()
