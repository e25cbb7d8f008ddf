import collections
import json
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest

from jaxhpo.data import Spec, from_arrays
from jaxhpo.errors import InputError

X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.arange(60) % 3
Pair = collections.namedtuple("Pair", "left right")


def through_json(value):
    return type(value).from_json(json.loads(json.dumps(value.to_json())))


def seen(dataset, rows):
    stats = dataset.statistics(dataset.split().folds[0][0])
    return dataset.encoding.inputs(stats, dataset.take(rows)[0])


def test_importing_and_splitting_load_no_heavy_library():
    code = (
        "import sys; from jaxhpo.data import from_arrays, load;"
        "from_arrays([[0.5]] * 10, [0, 1] * 5).split(2);"
        "print({'pandas', 'sklearn', 'PIL', 'pooch', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("x", "stored", "expected"),
    [
        (X, "float32", X.astype(np.float32)),
        (X > 0, "bool", (X > 0).astype(np.float32)),
        (np.arange(120).reshape(60, 2), "int32", np.arange(120, dtype=np.int32).reshape(60, 2)),
        (np.full((60, 5), 200, np.uint8), "uint8", np.full((60, 5), 200, np.int32)),
        (np.full((60, 2, 2), 51, np.uint8), "uint8", np.full((60, 2, 2), 0.2, np.float32)),
        (np.ones((60, 2, 2), np.uint8), "uint8", np.ones((60, 2, 2), np.int32)),
    ],
)
def test_default_dtypes_and_scaling(x, stored, expected):
    dataset = from_arrays(x, Y)
    inputs = seen(dataset, range(60))
    assert dataset.take([0])[0].dtype == stored
    assert inputs.dtype == dataset.spec.input_dtype == expected.dtype
    np.testing.assert_allclose(inputs, expected, rtol=1e-6)


def test_standardising_uses_the_given_rows_alone():
    x = np.column_stack([X[:, 0] + 1000, np.full(60, 0.1)]).astype(np.float32)
    dataset = from_arrays(x, X[:, 1] * 5 + 7, scale="standard")
    rows = np.arange(20)
    stats, (stored, y) = dataset.statistics(rows), dataset.take(range(60))
    inputs = dataset.encoding.inputs(stats, stored)
    column = x[:, 0].astype(float)
    expected = (column - column[rows].mean()) / column[rows].std()
    np.testing.assert_allclose(inputs, np.column_stack([expected, np.zeros(60)]), atol=1e-4)
    targets = dataset.encoding.targets(stats, y)
    np.testing.assert_allclose([targets[rows].mean(), targets[rows].std()], [0, 1], atol=1e-5)
    back = dataset.encoding.labels(dataset.encoding.outputs(stats, targets))
    np.testing.assert_allclose(back, X[:, 1] * 5 + 7, atol=1e-5)


def test_pytree_inputs_survive_json():
    x = {"tokens": Y[:, None], "more": (X, [X[:, 0], Pair(X, X > 0)])}
    dataset = from_arrays(x, Y)
    assert dataset.spec.input_shape == {"tokens": (1,), "more": ((3,), [(), Pair((3,), (3,))])}
    assert through_json(dataset.spec) == dataset.spec
    assert hash(through_json(dataset.spec)) == hash(dataset.spec)
    encoding = through_json(dataset.encoding)
    inputs = encoding.inputs({}, encoding.store(x))
    for got, given in zip(jax.tree.leaves(inputs), jax.tree.leaves(x), strict=True):
        np.testing.assert_allclose(got, given, rtol=1e-6)
    assert inputs["more"][1][1].right.shape == (60, 3)
    with pytest.raises(InputError, match=r"x\['tokens'\] is missing"):
        encoding.store({"more": x["more"]})


@pytest.mark.parametrize(
    "labels", [["b", "a", "c"], [10, 5, 700], [True, False, True], [-1, 1, 1], [1.0, 2.0, 3.0]]
)
def test_labels_map_to_indices_and_back(labels):
    y = np.array(labels)[Y]
    dataset = from_arrays(X, y)
    logits = np.eye(dataset.spec.outputs)[dataset.labels(range(60))]
    back = through_json(dataset.encoding).labels(logits)
    assert back.dtype.kind == y.dtype.kind
    np.testing.assert_array_equal(back, y)


@pytest.mark.parametrize("y", [np.eye(3)[Y], np.eye(3, dtype=int)[Y], Y[:, None], pd.Series(Y)])
def test_other_forms_of_labels(y):
    np.testing.assert_array_equal(from_arrays(X, y).labels(range(60)), Y)


def test_listed_classes_set_the_order_and_may_be_negative_or_absent():
    dataset = from_arrays(X, Y - 1, classes=[1, 0, -1, 9])
    assert dataset.spec.outputs == 4
    assert dataset.labels([0, 1, 2]).tolist() == [2, 1, 0]


def test_token_labels_keep_their_numbers_and_ignore_what_is_masked():
    y = np.tile([7, 2, -100], (60, 1))
    dataset = from_arrays(X, y, mask=y >= 0, validation=(X[:2], [[9, 0, 0]] * 2, [[1, 0, 1]] * 2))
    assert dataset.spec == Spec((3,), np.dtype("float32"), 10, "classes")
    assert dataset.labels([0, 60]).tolist() == [[7, 2, -1], [9, -1, 0]]


def changed(array, at, value):
    array = np.array(array, dtype=np.result_type(array, type(value)))
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (changed(X, (7, 1), np.nan), Y, {}, "x has nan in row 7"),
        (changed(X, (8, 1), 1e300), Y, {}, "row 8.*float32"),
        (changed(Y, 4, 2**40), Y, {}, "row 4.*int32"),
        (X, changed(X[:, 0], 3, np.inf), {}, "y has inf in row 3"),
        (X, ["a", "b", float("nan")] * 20, {}, "y has nan in row 2"),
        (X, ["a", None, "b"] * 20, {}, "y has None in row 1"),
        (X, changed(Y, 0, -1), {}, "negative label -1"),
        (X, np.tile([1, -1], (60, 1)), {}, "mask=y >= 0"),
        (X, Y, {"validation": (X, Y + 1)}, "validation y has the label 3"),
        (X, Y, {"test": (changed(X, 5, np.nan), Y)}, "test x has nan in row 5"),
        (X, Y, {"test": (X[:, :2], Y)}, r"rows of shape \(3,\)"),
        (X, Y, {"validation": (X[:0], Y[:0])}, "validation y is empty"),
        (X, Y, {"classes": [0, 1]}, "label 2"),
        (X[:59], Y, {}, "x has 59, y has 60"),
        ({"a": X, "b": X[:5]}, Y, {}, r"x\['b'\] has 5"),
        (X[:0], Y[:0], {}, "empty"),
        ([[1], [1, 2]] * 30, Y, {}, "differ in shape"),
        (np.array(["a"] * 60), Y, {}, "from_table"),
        (X, np.zeros(60, int), {}, "only the class"),
        (X, np.arange(60) * 13, {}, "kind='classes' or kind='regression'"),
        (X, X[:, 0], {"kind": "classes"}, "no class label"),
        (X, Y, {"kind": "classification"}, "Unknown kind"),
        (X, Y, {"scale": "unit"}, "Unknown scale"),
        (X, Y, {"mask": Y > 0}, "per-token"),
        (X, Y, {"validation": 0}, "fraction"),
        (X, Y, {"test": 20}, "fraction"),
        (X, Y, {"validation": 0.5, "test": 0.5}, "no rows to train"),
        (X, Y, {"validation": [1, 2], "test": [2, 3]}, "both"),
        (X, Y, {"groups": Y[:9]}, "groups has shape"),
        (X, Y, {"groups": changed(Y, 2, np.nan)}, "no value in row 2"),
        (X, Y, {"groups": np.arange(60) // 6, "test": range(3)}, "group 0 has rows in and out"),
        (X[:2], Y[:2], {}, "too few rows"),
        (np.broadcast_to(0.0, (60, 10**6, 10**5)), Y, {}, "limit is 1,024 GiB"),
    ],
)
def test_bad_input_names_its_cause(x, y, options, message):
    with pytest.raises(InputError, match=message):
        from_arrays(x, y, **options)


def test_rows_to_predict_on_are_checked():
    images = from_arrays(np.full((60, 4, 4, 1), 9, np.uint8), Y).encoding
    assert images.store(np.full((2, 4, 4), 7.0)).shape == (2, 4, 4, 1)
    with pytest.raises(InputError, match="whole numbers from 0 to 255"):
        images.store(np.full((2, 4, 4, 1), 0.5))
    frame = pd.DataFrame(X, columns=list("abc"))
    encoding = from_arrays(frame, Y).encoding
    np.testing.assert_allclose(encoding.store(frame[list("cab")]), X, rtol=1e-6)
    with pytest.raises(InputError, match=r"x\[None\]"):
        encoding.store(X[0])


def test_a_memory_map_is_never_read_whole(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float64, (4000, 1000))
    x[:, 0] = np.arange(4000)
    y = np.arange(4000) % 2
    tracemalloc.start()
    dataset = from_arrays(x[:3000], y[:3000], test=(x[3000:], y[3000:]), scale="standard")
    stats = dataset.statistics(range(4000))
    dataset.digest()
    taken, _ = dataset.take([3999, 5, 3000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3
    assert taken[:, 0].tolist() == [3999, 5, 3000]
    assert stats["inputs"]["0"]["scale"][0] == pytest.approx(np.arange(4000).std())


def test_the_digest_follows_content_and_split_but_not_name_or_layout():
    digest = from_arrays(X, Y).digest()
    assert from_arrays(np.asfortranarray(X), list(Y), name="other").digest() == digest
    others = [
        from_arrays(changed(X, (59, 2), 0.0), Y),
        from_arrays(X, changed(Y, 0, 1)),
        from_arrays(X, Y + 1),
        from_arrays(X, Y, seed=1),
        from_arrays(X, Y, test=0.3),
        from_arrays(X, Y, scale="standard"),
        from_arrays(X, Y, groups=np.arange(60) // 2),
    ]
    assert len({digest, *(other.digest() for other in others)}) == 8
