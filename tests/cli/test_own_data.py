"""From a user's files to a saved model, predictions and a report."""

import io
import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from PIL import Image

import jaxhpo as hp
from jaxhpo.cli import commands
from jaxhpo_models import automatic

QUICK = ("--algorithm", "random", "--budget", 1, "--out", "run", "--json")


def predictions(done):
    assert done.code == 0, done.err
    return pd.read_csv(io.StringIO(done.out))


def test_messy_table_is_predicted_in_its_own_units(jaxhpo):
    rng = np.random.default_rng(0)
    area, town = rng.uniform(30, 150, 300).round(1), rng.choice(["Köln", "Bonn"], 300)
    rows = pd.DataFrame({"Area": area, "Town": town, "Empty": ""})
    rows["Price"] = 2000 * area + 50_000 * (town == "Köln") + 0.5
    text = rows.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    Path("houses.csv").write_text(f"Sales\r\n\r\n{text}", encoding="utf-8-sig", newline="")
    found = jaxhpo("run", "houses.csv", "--target", "price", *QUICK).json()
    assert found["test_score"] < found["baseline"] / 5
    assert any("Empty" in note for note in found["notes"])
    assert "Notes on the data" in Path("run/report.html").read_text(encoding="utf-8")
    assert "for always the mean" in jaxhpo("show", "run").out

    Path("new.csv").write_text("Town;Area\nKöln;100,5\nBonn;50\n", encoding="utf-8")
    predicted = predictions(jaxhpo("predict", "run", "new.csv"))
    np.testing.assert_allclose(predicted["prediction"], [251_000, 100_000], rtol=0.1)


def test_images_are_predicted_by_file(jaxhpo, no_report):
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["=red", "green"]):
        Path("photos", name).mkdir(parents=True)
        for index in range(20):
            pixels = rng.integers(0, 80, (8 + index % 3, 10, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(f"photos/{name}/{index}.png")
    assert jaxhpo("run", "photos", *QUICK).json()["test_score"] == 1

    inputs = "photos/green", "photos/=red/3.png"
    assert jaxhpo("predict", "run", *inputs, "--probabilities", "--out", "a/b.csv").out == ""
    predicted = pd.read_csv("a/b.csv")
    assert predicted["prediction"].tolist() == ["green"] * 20 + ["'=red"]
    assert predicted["file"].iloc[-1] == inputs[1]
    assert (predicted["probability_green"] > 0.5).tolist() == [True] * 20 + [False]


def test_token_ids_get_a_label_for_each_step(jaxhpo, no_report):
    x = np.random.default_rng(0).integers(0, 12, (200, 6))
    np.savez("tags.npz", x=x, y=x % 3)
    assert jaxhpo("run", "tags.npz", *QUICK).json()["test_score"] > 0.9
    np.save("new.npy", np.array([[0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 9999]]))
    predicted = predictions(jaxhpo("predict", "run/model", "new.npy"))
    assert predicted.shape == (2, 6) and predicted.iloc[0].tolist() == [0, 1, 2, 0, 1, 2]


OWN = """
from pathlib import Path
import numpy as np
from flax import nnx
import jaxhpo as hp

Path("ran").touch()

def build(config, spec, rngs):
    return nnx.Sequential(config["activation"], nnx.Linear(1, 2, rngs=rngs))

x = np.linspace(-1, 1, 100)[:, None]
task = hp.Supervised(build, hp.data.from_arrays(x, x[:, 0] > 0), lr=0.1)
space = hp.Space(activation=hp.Choice([nnx.tanh]))
"""


def test_predict_runs_only_the_file_that_the_user_names(jaxhpo, no_report):
    Path("own.py").write_text(OWN)
    jaxhpo("run", "own.py", *QUICK).json()
    Path("ran").unlink()
    np.save("new.npy", [[-0.9], [0.9]])
    file = Path("run/model/model.json")
    description = json.loads(file.read_text())
    strangers = ["own:build", "os:system", "jaxhpo_models.digits:digits", "jaxhpo_models.digits:hp"]
    for build in description["build"], *strangers:
        file.write_text(json.dumps(description | {"build": build}))
        refused = jaxhpo("predict", "run", "new.npy")
        assert refused.code == 2 and "--study FILE.py" in refused.err
    assert not Path("ran").exists()
    predicted = predictions(jaxhpo("predict", "run", "new.npy", "--study", "own.py"))
    assert predicted["prediction"].tolist() == [False, True]
    Path("own.py").write_text(OWN.replace("nnx.tanh", "nnx.relu, nnx.tanh"))
    assert "have changed" in jaxhpo("predict", "run", "new.npy", "--study", "own.py").err


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("x", "build", "ids"),
    [
        (RNG.random((60, 5)), automatic.dense, None),
        (RNG.random(60), automatic.dense, None),
        ({"a": RNG.random((60, 2, 2)), "b": RNG.integers(9, size=60)}, automatic.dense, None),
        (RNG.integers(10 ** (np.arange(10) % 4 + 1), size=(60, 10)), automatic.dense, None),
        (RNG.integers(256, size=(60, 64)), automatic.dense, None),
        (RNG.integers(50, size=(60, 30)), automatic.sequences, 50),
        (RNG.random((60, 30, 3)), automatic.sequences, None),
        (RNG.integers(256, size=(60, 30, 3), dtype=np.uint8), automatic.sequences, None),
        (RNG.random((60, 9, 9)), automatic.images, None),
        (RNG.integers(256, size=(60, 21, 13), dtype=np.uint8), automatic.images, None),
        (RNG.integers(256, size=(60, 97, 130, 3), dtype=np.uint8), automatic.images, None),
    ],
)
def test_automatic_network_suits_the_rows(x, build, ids):
    dataset = hp.data.from_arrays(x, np.arange(60) % 3)
    study = automatic.study(dataset)
    space = study["space"]
    config = space.configs(space.decode(np.full((1, space.dimensions), 0.5)))[0]
    assert study["task"].build is build and config.get("ids") == ids
    spec = dataset.spec
    outputs = jax.eval_shape(lambda x: build(config, spec, nnx.Rngs(0))(x), spec.batch(2))
    assert outputs.shape == (2, 3)


def test_a_number_can_name_a_column():
    pairs = ["groups=2020", "ignore=1", "ignore=2", "test=0.1"]
    assert commands._pairs(pairs) == {"groups": "2020", "ignore": ["1", "2"], "test": 0.1}
