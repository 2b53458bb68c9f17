"""Every kind of source gives what arrays give."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from problems import Dense, classification, classifier, config, curves, regression, split, stack
from sklearn.decomposition import PCA

from nasrun import ConfigError, DataError, TFRecords, evaluate
from nasrun.data import arrays, dataset, loading
from nasrun.data.sources import Examples, rechunk
from nasrun.data.streams import stream_split
from nasrun.preprocessing import minmaxstdscaler


def as_generators(data, batch=None, endless=False, named=False):
    def generator(x, y):
        buffer = np.empty(x.shape[1:])  # reused, as hand-written readers do

        def items():
            for start in (itertools.cycle if endless else iter)(range(0, len(x), batch or 1)):
                buffer[:] = x[start]
                rows = slice(start, start + batch) if batch else start
                target = {"output_0": y[rows]} if named else y[rows]
                yield {"input_0": x[rows] if batch else buffer}, target

        return items

    (x, y), valid = data
    lead = (None,) if batch else ()
    types, shapes = tf.as_dtype(y.dtype), (*lead, *y.shape[1:])
    return {
        "train_gen": generator(x, y),
        "valid_gen": generator(*valid),
        "train_size": len(x),
        "valid_size": len(valid[0]),
        "types": ({"input_0": tf.float64}, {"output_0": types} if named else types),
        "shapes": ({"input_0": (*lead, *x.shape[1:])}, {"output_0": shapes} if named else shapes),
    }


def as_datasets(data, change=lambda each: each):
    return tuple(change(tf.data.Dataset.from_tensor_slices(pair)) for pair in data)


def as_records(data, folder, shards=1, **options):
    width, shape, dtype = data[0][0].shape[1], data[0][1].shape[1:], data[0][1].dtype

    def parse(record):
        values = tf.io.decode_raw(record, tf.float64)
        lead = [-1] if options.get("parses_batches") else []
        x = tf.reshape(values[..., :width], [*lead, width])
        return x, tf.cast(tf.reshape(values[..., width:], [*lead, *shape]), dtype)

    for name, (x, y) in zip(("train", "valid"), data, strict=True):
        for shard, rows in enumerate(np.array_split(np.column_stack([x, y]), shards)):
            path = str(folder / f"{name}_{shard}.tfrecord")
            with tf.io.TFRecordWriter(path, options.get("compression")) as writer:
                for row in rows:
                    writer.write(row.tobytes())
    return [
        TFRecords(folder / f"{name}_*.tfrecord", parse, **options) for name in ("train", "valid")
    ]


def as_memory_maps(data, folder):
    def mapped(array):
        path = folder / f"{len(list(folder.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return tuple((mapped(x), mapped(y)) for x, y in data)


SOURCES = {
    "generators": lambda data, folder: (as_generators(data), {}),
    "endless generators": lambda data, folder: (as_generators(data, endless=True, named=True), {}),
    "generators of batches": lambda data, folder: (as_generators(data, batch=9), {"batch": False}),
    "cached generators": lambda data, folder: (as_generators(data), {"cache_data": True}),
    "datasets": lambda data, folder: (as_datasets(data), {}),
    "datasets of batches": lambda data, folder: (
        as_datasets(data, lambda each: each.batch(11)),
        {},
    ),
    "memory maps": lambda data, folder: (as_memory_maps(data, folder), {}),
    "records": lambda data, folder: (as_records(data, folder), {}),
    "zipped records": lambda data, folder: (
        as_records(data, folder, 3, compression="GZIP", parses_batches=True, parallel_reads=1),
        {},
    ),
}


@pytest.fixture
def small_blocks(monkeypatch):
    """Make small data take the ways of large data."""
    monkeypatch.setattr(arrays, "_BLOCK_VALUES", 64)
    monkeypatch.setattr(stream_split, "_SHUFFLE_VALUES", 50)
    monkeypatch.setattr(loading, "_KEPT_VALUES", 10)
    monkeypatch.setattr(dataset, "LARGE_BYTES", 100)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("source", SOURCES)
def test_each_source_gives_the_history_of_arrays(source, task, tmp_path, request):
    make, data = (config, regression()) if task == "regression" else (classifier, classification())
    keys = {"preprocessing": {"func": minmaxstdscaler}}
    expected = evaluate(make(data, hyperparameters={"shuffle_data": False}, **keys))
    request.getfixturevalue("small_blocks")
    loaded, settings = SOURCES[source](data, tmp_path)
    result = evaluate(make(loaded, hyperparameters=settings | {"shuffle_data": False}, **keys))
    for name, values in curves(expected).items():
        assert result.history[name] == pytest.approx(values, rel=1e-5)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("source", [*SOURCES, "shards"])
def test_every_example_is_seen_once_an_epoch_in_an_order_that_follows_the_seed(source, tmp_path):
    rows = np.arange(130.0)[:, None]
    data = split(rows, rows[:, 0], 101)
    sharded = source == "shards"
    loaded, settings = (
        (as_records(data, tmp_path, 7), {}) if sharded else SOURCES[source](data, tmp_path)
    )
    seen = []

    def note(y_true, y_pred):
        np.testing.assert_array_equal(y_true, y_pred)
        seen.append(y_true.numpy().ravel().tolist())
        return 0

    space = stack(Dense(1, kernel_initializer="ones", trainable=False))
    keys = {"space": space, "metrics": [note], "objective": "-loss"}
    for _ in range(2):
        assert (
            evaluate(config(loaded, hyperparameters=settings | {"replicas": 2}, **keys)).error
            is None
        )
    assert [sorted(each) for each in seen[:4]] == [list(range(101)), list(range(101, 130))] * 2
    assert seen[0] != seen[2]
    assert seen[:4] == seen[4:]


@given(st.lists(st.integers(0, 9), max_size=8), st.integers(1, 12))
def test_rechunking_keeps_every_row_in_order(lengths, size):
    rows = np.split(np.arange(sum(lengths)), np.cumsum(lengths, dtype=int))
    chunks = list(rechunk((Examples([each], [-each], each) for each in rows), size))
    assert [row for chunk in chunks for row in -chunk.truths[0]] == list(range(sum(lengths)))
    assert all(len(chunk) == size for chunk in chunks[:-1])
    assert all(len(chunk) for chunk in chunks)


def test_a_stream_with_text_labels_several_inputs_and_weights():
    names = np.array(["a", "b", "é"])
    data = [((x, x[:, :2] * 2), names[y], np.abs(x[:, 3])) for x, y in classification()]
    results = [
        evaluate(classifier(each, hyperparameters={"shuffle_data": False}, class_weights={"é": 3}))
        for each in (data, as_datasets(data))
    ]
    assert curves(results[0]) == curves(results[1])


def test_a_stream_resumes_exactly_and_only_with_the_same_rows(tmp_path):
    def settings(epochs, data, **keys):
        return config(as_records(data, tmp_path, 4), hyperparameters={"num_epochs": epochs}, **keys)

    keys = {"log_dir": tmp_path, "job_id": 0, "resume": True}
    evaluate(settings(1, regression(), **keys))
    resumed = evaluate(settings(3, regression(), **keys))
    assert curves(resumed) == curves(evaluate(settings(3, regression())))
    with pytest.raises(ConfigError, match=r"data\.valid was"):
        evaluate(settings(4, (regression()[0], regression(valid=26)[1]), **keys))


def test_a_generator_that_ends_early_is_named():
    with pytest.raises(DataError, match="valid_gen ended after 25 examples, but valid_size is 26"):
        evaluate(config(as_generators(regression()) | {"valid_size": 26}))


def test_a_stream_that_shrinks_later_is_named_and_its_epochs_are_kept(tmp_path):
    (x, y), valid = regression()
    state = {"rows": 70}

    def rows():
        yield from zip(x[: state["rows"]], y, strict=False)

    specs = (tf.TensorSpec([4], tf.float64), tf.TensorSpec([1], tf.float64))
    data = tf.data.Dataset.from_generator(rows, output_signature=specs), valid
    with pytest.raises(DataError, match="train dataset gave 60 rows, but 70 the first time"):
        evaluate(config(data, log_dir=tmp_path), lambda epoch, objective: state.update(rows=60))
    assert len((tmp_path / "trials/0/history.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize("compression", [None, "GZIP"])
@pytest.mark.parametrize("kept", [0, 5, 56 + 3, 56 + 20, -1])
def test_a_truncated_file_is_named(tmp_path, compression, kept):
    data = as_records(regression(), tmp_path, 3, compression=compression)
    path = tmp_path / "train_1.tfrecord"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"train_1\.tfrecord"):
        evaluate(config(data))


def test_a_corrupt_or_compressed_file_is_named(tmp_path):
    data = as_records(regression(), tmp_path, 3)
    path = tmp_path / "valid_2.tfrecord"
    path.write_bytes(path.read_bytes()[:20] + b"!" + path.read_bytes()[21:])
    with pytest.raises(DataError, match=r"valid_2\.tfrecord is corrupt"):
        evaluate(config(data))
    as_records(regression(), tmp_path, 3, compression="GZIP")
    with pytest.raises(DataError, match=r"train_0\.tfrecord.*compression=None"):
        evaluate(config(data))
    with pytest.raises(DataError, match="matches no file"):
        TFRecords(tmp_path / "test_*", print)


def hiding_its_length(rows):
    return rows.repeat().filter(lambda x, y: True).batch(4)


def test_an_endless_pipeline_that_is_cut_short_is_accepted():
    train, valid = regression()
    rows = hiding_its_length(tf.data.Dataset.from_tensor_slices(train)).unbatch().take(70)
    keys = {"hyperparameters": {"shuffle_data": False}}
    assert curves(evaluate(config((rows, valid), **keys))) == curves(evaluate(config(**keys)))


def with_nan():
    data = regression()
    data[0][0][66, 2] = np.nan
    return data


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_datasets(with_nan()), "x_train, column 2, row 66 is nan"),
        (lambda: as_generators(with_nan()), "x_train.*column 2, row 66 is nan"),
        (lambda: as_datasets(regression(), lambda each: each.repeat()), "never ends"),
        (lambda: as_datasets(regression(), hiding_its_length), "never ends"),
        (lambda: as_datasets(regression(), lambda each: each.take(0)), "gave 0 rows"),
        (
            lambda: as_datasets(regression(), lambda each: each.batch(5, True)),
            "examples or batches",
        ),
        (lambda: as_generators(regression(), batch=5), "batch=False"),
        (lambda: as_generators(regression()) | {"train_gen": iter([])}, "must be a function"),
        (lambda: as_generators(regression()) | {"valid_sise": 1}, "Did you mean 'valid_size'"),
    ],
)
def test_a_bad_stream_is_refused(make, message):
    with pytest.raises(DataError, match=message):
        evaluate(config(make()))


def test_a_transformer_that_needs_all_rows_needs_cache_data():
    settings = config(as_datasets(regression()), preprocessing={"func": PCA})
    with pytest.raises(ConfigError, match="cache_data"):
        evaluate(settings)
    settings["hyperparameters"]["cache_data"] = True
    assert curves(evaluate(settings)) == curves(evaluate(config(preprocessing={"func": PCA})))


@pytest.mark.parametrize("caches", [False, True])
def test_splits_that_mix_on_each_pass_are_refused(caches):
    def settings(reshuffles):
        rows = tf.data.Dataset.from_tensor_slices(regression()[0]).shuffle(70, 1, reshuffles)
        return config((rows.take(50), rows.skip(50)), hyperparameters={"cache_data": caches})

    with pytest.raises(DataError, match="reshuffle_each_iteration=False"):
        evaluate(settings(reshuffles=True))
    assert evaluate(settings(reshuffles=False)).status == "ok"


def test_whole_numbers_in_a_generators_first_rows_do_not_switch_the_scaler_off(request):
    data = regression()
    data[0][0][:20] = 3

    def rows(x, y):
        whole = ([3] * 4 if row[0] == 3 else row.tolist() for row in x)
        return zip(whole, y, strict=True)

    loaded = {"train_gen": lambda: rows(*data[0]), "valid_gen": lambda: rows(*data[1])}
    keys = {"preprocessing": {"func": minmaxstdscaler}, "hyperparameters": {"shuffle_data": False}}
    settings = config(loaded | {"train_size": 70, "valid_size": 25}, **keys)
    assert curves(evaluate(settings)) == curves(evaluate(config(data, **keys)))
    request.getfixturevalue("small_blocks")
    with pytest.raises(DataError, match="began as integers"):
        evaluate(settings)


def test_a_parser_with_random_ops_draws_anew_each_epoch_and_follows_the_seed(tmp_path):
    def parse(record):
        return tf.random.uniform([4]), tf.io.decode_raw(record, tf.float64)[4]

    as_records(regression(), tmp_path)
    data = TFRecords(tmp_path / "train_0.tfrecord", parse), regression()[1]
    settings = config(
        data, space=stack(Dense(1, trainable=False)), hyperparameters={"shuffle_data": False}
    )
    losses = evaluate(settings).history["loss"]
    assert losses[0] != losses[1]
    assert evaluate(settings).history["loss"] == losses


@pytest.mark.usefixtures("small_blocks")
def test_a_pipelines_own_random_ops_draw_anew_each_epoch_and_alike_in_each_trial():
    train, valid = regression()

    def load():
        rows = tf.data.Dataset.from_tensor_slices(train)
        return rows.map(lambda x, y: (x + tf.random.normal([4], dtype=x.dtype), y)), valid

    settings = config(
        load_data={"func": load},
        space=stack(Dense(1, trainable=False)),
        hyperparameters={"shuffle_data": False, "num_epochs": 4},
    )
    losses = evaluate(settings).history["loss"]
    assert len(set(losses)) == 4
    assert evaluate(settings).history["loss"] == losses


def test_a_large_validation_pipeline_with_random_ops_is_the_same_each_epoch(monkeypatch):
    def load():
        train, valid = regression()
        rows = tf.data.Dataset.from_tensor_slices(valid)
        return train, rows.map(lambda x, y: (x + tf.random.normal([4], dtype=x.dtype), y))

    monkeypatch.setattr(loading, "_KEPT_VALUES", 0)
    result = evaluate(config(load_data={"func": load}, space=stack(Dense(1, trainable=False))))
    first, second = result.history["val_loss"]
    assert first == second
