"""No silent mixing: what stops a study from resuming, and what does not."""

import ast
import functools
import inspect
import json
import os
import subprocess
import sys
import textwrap
import types

import jax
import numpy as np
import optax
import pytest
from sklearn.model_selection import KFold
from toys import PLANE, RATES, bowl, decay, drive

import jaxhpo as hp
from jaxhpo.study import bytecode
from jaxhpo.study.digests import digest
from jaxhpo.study.identity import Identity

MODEL = """
import argparse, dataclasses, functools, typing
import flax.linen as nn, jax, jax.numpy as jnp, numpy as np, optax
from flax import nnx

WIDTH, calls, counts, cache = 64, [], {"built": 0}, {}
SETTINGS = {"depth": 2, "budget": 100}
args = argparse.Namespace(rate=0.1, out="here")
table = np.arange(3.0)
kinds = {"alpha", "beta", "gamma"}
schedule = optax.cosine_decay_schedule(0.01, 1000)
backbone = nnx.Dropout(0.25)

class Sizes(typing.NamedTuple):
    hidden: int = 11

@dataclasses.dataclass
class Options:
    gain: float = 1.5

options = Options(gain=2.5)

class Base(nnx.Module):
    _scale = 7
    def scaled(self, x):
        return x * self._scale

class Net(Base):
    def __init__(self, act=nnx.relu):
        self.act = act
    def __call__(self, x):
        return self.scaled(self.act(x))

class Block(nn.Module):
    features: int = 13
    @property
    def twice(self):
        return 2 * self.features
    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.twice)(x) if x.ndim > 1 else x

block = Block(features=17)

@jax.jit
def helper(x):
    return [jnp.tanh(v) + WIDTH for v in x]

@jax.custom_jvp
def rounded(x):
    return jnp.round(x)
rounded.defjvp(lambda p, t: (rounded(p[0]), 0.5 * t[0]))

def recursive(n):
    return 1 if n < 2 else n * recursive(n - 1)

def make(offset):
    def build(config, spec, rngs):
        calls.append(config)
        counts["built"] += 1
        cache[spec] = rngs
        first = helper(table) + offset, SETTINGS["depth"], args.rate, kinds, schedule, backbone
        return first, Net(), block, Sizes(), options.gain, Options, rounded, recursive
    return build

build = make(3)
"""


def defined(source, name="notebook"):
    sys.modules[name] = module = types.ModuleType(name)
    try:
        exec(compile(source, f"<{name}>", "exec"), vars(module))
    finally:
        del sys.modules[name]
    return module.build


def compare(old, new):
    before, after = (Identity.of({"build": build}, {}) for build in (old, new))
    return after.require(Identity.parse(before.text()), "Changed", "")


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("= 64,", "= 65,", "WIDTH"),
        ("jnp.tanh(v) +", "jnp.tanh(v) -", "helper"),
        ("jnp.tanh", "jnp.sin", "helper"),
        ("make(3)", "make(4)", "offset"),
        ('"depth": 2', '"depth": 3', r"SETTINGS\['depth'\]"),
        ("rate=0.1", "rate=0.2", r"args\.rate"),
        ("arange(3.0)", "arange(1.0, 4)", "table"),
        ('"gamma"', '"delta"', "kinds"),
        ("0.01, 1000", "0.01, 2000", "schedule"),
        ("Dropout(0.25)", "Dropout(0.5)", "backbone"),
        ("= 11", "= 12", "Sizes"),
        ("= 1.5", "= 1.6", "Options"),
        ("gain=2.5", "gain=2.6", r"options\.gain"),
        ("_scale = 7", "_scale = 8", "Net"),
        ("x * self._scale", "self._scale * x", "Net"),
        ("act=nnx.relu", "act=nnx.gelu", "Net"),
        ("features=17", "features=18", "block"),
        ("2 * self.features", "3 * self.features", "block"),
        ("if x.ndim > 1", "if not x.ndim > 1", "block"),
        ("0.5 * t", "0.6 * t", "rounded"),
        ("n < 2", "n < 3", "recursive"),
    ],
)
def test_a_change_to_what_the_model_refers_to_is_named(old, new, named):
    assert old in MODEL
    with pytest.raises(hp.InputError, match=rf"the build has changed \(look at .*{named}"):
        compare(defined(MODEL), defined(MODEL.replace(old, new)))


@pytest.mark.parametrize(
    "edit",
    [
        lambda source: ast.unparse(ast.parse(source)),
        lambda source: source.replace("(config)\n", "(  # Why.\n\nconfig\n)\n"),
        lambda source: source.replace("(x):\n", '(x):\n    "A docstring."\n'),
        lambda source: source.replace("first", "renamed"),
        lambda source: source.replace('"budget": 100', '"budget": 200').replace("here", "there"),
        lambda source: source + "calls.append(1); counts['built'] = 9; cache[1] = 2; unused = 1",
        lambda source: source + "Net()(jnp.ones(1)); block.init(jax.random.key(0), jnp.ones(1))",
    ],
)
def test_layout_and_unrelated_changes_do_not_count(edit):
    assert edit(MODEL) != MODEL
    assert digest(defined(edit(MODEL), "moved")).hashes == digest(defined(MODEL)).hashes


def test_digests_agree_across_processes_files_and_notebook_cells(tmp_path):
    imports, rest = MODEL.split("\n\n", 1)
    show = "from jaxhpo.study.digests import digest; import json; print(json.dumps(digest(build)))"
    ended = subprocess.run(
        [sys.executable, "-c", f"exec({imports!r})\n{rest}\n{show}"],
        env={**os.environ, "PYTHONHASHSEED": "7"},
        capture_output=True,
        check=True,
    )
    assert json.loads(ended.stdout)[1] == digest(defined(MODEL)).hashes


@pytest.mark.parametrize("module", [textwrap, inspect, json.encoder], ids=lambda m: m.__name__)
def test_reformatting_real_code_changes_no_function(module):
    source = inspect.getsource(module)
    texts = [
        [bytecode.exact(code, repr) for code in bytecode.nested(compile(text, "", "exec"))][1:]
        for text in (source, ast.unparse(ast.parse(source)))
    ]
    assert len(texts[0]) > 10
    assert texts[0] == texts[1]


@pytest.mark.parametrize(
    "use",
    [
        "import layers\nbuild = lambda: layers.width()",
        "def build():\n    from layers import width\n    return width()",
    ],
)
def test_helpers_in_the_users_other_modules_count(use, tmp_path, monkeypatch):
    def hashes(width, other):
        folder = tmp_path / f"{width}-{other}"
        folder.mkdir()
        (folder / "layers.py").write_text(
            f"def width(): return {width}\ndef other(): return {other}"
        )
        monkeypatch.syspath_prepend(folder)
        try:
            return digest(defined(use)).hashes
        finally:
            del sys.modules["layers"]

    assert hashes(1, 1) == hashes(1, 2) != hashes(2, 1)


def test_an_upgrade_locks_no_one_out_and_a_change_still_does(monkeypatch):
    before = Identity.of({"build": defined(MODEL)}, {})
    monkeypatch.setattr(jax, "__version__", "99")
    monkeypatch.setattr(optax, "__version__", "99")
    monkeypatch.setattr(optax, "cosine_decay_schedule", lambda a, b: optax.linear_schedule(a, 0, b))
    Identity.of({"build": defined(MODEL), "a new option": None}, {}).require(before, "", "")
    changed = defined(MODEL.replace("= 64,", "= 65,"))
    with pytest.raises(hp.InputError, match="WIDTH"):
        Identity.of({"build": changed}, {}).require(before, "", "")
    monkeypatch.setattr("platform.python_version", lambda: "3.99.0")
    with pytest.warns(UserWarning, match="another version of Python"):
        Identity.of({"build": defined(MODEL)}, {}).require(before, "", "")
    with pytest.raises(hp.InputError, match="WIDTH"):
        Identity.of({"build": changed}, {}).require(before, "", "")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"space": hp.Space(x=hp.Float(-2, 3), y=hp.Float(-2, 2))}, r"'x' was Float\(-2.0, 2.0\)"),
        ({"space": hp.Space(y=hp.Float(-2, 2), x=hp.Float(-2, 2))}, r"space was \['x', 'y'\]"),
        ({"space": hp.Space(x=hp.Float(-2, 2))}, "'y' was .* now not set"),
        ({"space": PLANE.where(lambda c: c["x"] > 0)}, "constraints"),
        ({"direction": "maximize"}, "direction was 'minimize', and is now 'maximize'"),
        ({"algorithm": "pso"}, "algorithm was 'de', and is now 'pso'"),
        ({"algorithm": functools.partial(hp.algorithms.whale, b=0.5)}, r"now whale\(b=0.5\)"),
        ({"seed": 1}, "seed was 0, and is now 1"),
        ({"population": 5}, "population was 6"),
        ({"initial": [{"x": 0}]}, "initial"),
    ],
)
def test_a_changed_study_is_refused_before_anything_is_written(change, message, tmp_path):
    options = {"space": PLANE, "direction": "minimize", "algorithm": "de", "population": 6}
    drive(hp.Study(budget=30, path=tmp_path, **options))
    stored = (tmp_path / "study.db").read_bytes()
    with pytest.raises(hp.InputError, match=message):
        hp.Study(budget=60, path=tmp_path, **{**options, **change})
    assert (tmp_path / "study.db").read_bytes() == stored
    assert hp.Study(budget=60, path=tmp_path, **{**options, "algorithm": hp.algorithms.de}).ask()


def test_a_changed_task_or_function_is_refused(tmp_path):
    options = {"budget": 2, "algorithm": "random", "path": tmp_path / "task"}
    hp.tune(decay(), RATES, scheduler=hp.Halving(), **options)
    for task, change, message in [
        (decay(10), {}, "task's duration was 9, and is now 10"),
        (decay(), {"repeats": 2}, "repeats was 1"),
        (decay(), {"scheduler": hp.Halving(factor=2)}, r"now Halving\(factor=2"),
        (decay(), {"scheduler": None}, "scheduler was Halving"),
    ]:
        with pytest.raises(hp.InputError, match=message):
            hp.tune(task, RATES, **{"scheduler": hp.Halving(), **options, **change})
    options = {"budget": 30, "population": 6, "algorithm": "de", "path": tmp_path / "function"}
    hp.minimize(bowl, PLANE, **options)
    with pytest.raises(hp.InputError, match="function was bowl"):
        hp.minimize(lambda config: config["x"], PLANE, **options)


def test_data_and_splitters_count_by_their_content():
    def data(last):
        return hp.data.from_arrays(np.append(np.arange(39.0), last)[:, None], np.arange(40) % 2)

    assert digest(data(1)).hashes == digest(data(1)).hashes != digest(data(2)).hashes
    assert digest(KFold(3)).hashes == digest(KFold(3)).hashes != digest(KFold(4)).hashes
