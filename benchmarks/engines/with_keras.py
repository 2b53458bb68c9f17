"""Evaluates with Keras 3's `fit`, tuned."""

import functools
from typing import Any

import workloads
from serving import Request, Timed, in_pool, serve
from spaces import find_space
from tasks import arrays, build_space, draw_arch_seq, objective_of, score_of

_MOST_REPLICAS = 4


@functools.cache
def imports() -> tuple[Any, Any]:
    import keras
    import tensorflow as tf

    devices = [tf.config.LogicalDeviceConfiguration()] * _MOST_REPLICAS
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
    return keras, tf


def sample(request: Request) -> Any:
    from nasrun import search_spaces

    space = build_space(find_space(request["space"], search_spaces, imports()[0].layers), request)
    return space.sample(draw_arch_seq(space, request))


def streams_of(request: Request) -> Any:
    """Return a function that makes the streams of batches, or None for arrays."""
    import sources

    tf, (source, extra) = imports()[1], (request["source"], request.get("extra"))
    batch, ahead = request["hyperparameters"]["batch_size"], tf.data.AUTOTUNE

    def batched(train: Any, valid: Any, finish: Any = lambda batches: batches) -> Any:
        train = finish(train.batch(batch)).repeat().prefetch(16)
        return train, finish(valid.batch(2048)).prefetch(2)

    def shuffled(train: Any, *rest: Any) -> Any:
        return batched(train.shuffle(10_000), *rest)

    def augmented() -> Any:
        train, valid = sources.pipelines(request)
        train = train.shuffle(10_000).map(lambda x, y: sources.add_noise({"input_0": x}, y))
        return batched(train.map(lambda inputs, y: (inputs["input_0"], y)), valid)

    def generated() -> Any:
        given = sources.generators(request)
        specs = [tf.TensorSpec(each.shape[1:]) for each in arrays(request)[0]]
        make = functools.partial(
            tf.data.Dataset.from_generator, output_signature=({"input_0": specs[0]}, specs[1])
        )
        splits = (make(given[name]) for name in ("train_gen", "valid_gen"))
        return shuffled(*splits, lambda each: each.map(lambda x, y: (x["input_0"], y)))

    if source == "records":
        files, parse = sources.records(request)
        return lambda: shuffled(*map(tf.data.TFRecordDataset, files), lambda b: b.map(parse, ahead))
    makers = {"generators": generated, "tf.data": lambda: shuffled(*sources.pipelines(request))}
    return augmented if extra == "augment" else makers.get(source, lambda: None)


def evaluate(request: Request) -> Timed:
    keras, tf = imports()
    import sources
    from tuned_keras import fit

    settings, streams, extra = request["hyperparameters"], streams_of(request), request.get("extra")
    callbacks = [
        getattr(keras.callbacks, name)(**options)
        for name, options in settings.get("callbacks", {}).items()
    ]
    callbacks += [sources.batch_logger()] if extra == "batch hooks" else []
    callbacks += [keras.callbacks.CSVLogger("history.csv")] if extra == "log_dir" else []
    replicas, strategy = settings.get("replicas", 1), tf.distribute.get_strategy()
    if replicas > 1:
        devices = [f"CPU:{index}" for index in range(replicas)]
        strategy = tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
    # Under a strategy, several steps in a call crash.
    step_by_step = replicas > 1 or extra == "batch hooks"

    def timed() -> float:
        keras.utils.set_random_seed(request["seed"])
        with strategy.scope():
            model = sample(request)
            history = fit(model, request, streams(), step_by_step, callbacks=callbacks).history
        if extra == "log_dir":
            model.save("model.keras")
        objective = objective_of(request)
        sign = -1 if objective.startswith("-") else 1
        return score_of(request, sign * history[objective.lstrip("-")][-1])

    return timed


def workload(request: Request) -> Timed:
    return functools.partial(workloads.with_fit, *workloads.plain_config(request["extra"]))


def predict(request: Request) -> Timed:
    keras, x = imports()[0], arrays(request)[1][0]
    sample(request).save("model.keras")

    def timed() -> None:
        keras.saving.load_model("model.keras").predict(x, batch_size=4096, verbose=0)

    return timed


if __name__ == "__main__":
    serve(
        evaluate=evaluate,
        command=evaluate,
        workers=in_pool(evaluate),
        workload=workload,
        predict=predict,
    )
