import jax.numpy as jnp
import numpy as np
import pytest

import jaxhpo as hp

pytest.importorskip("tensorboard")
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata


def read(folder):
    return EventAccumulator(str(folder)).Reload()


def points(run, tag):
    return np.array([(event.step, event.value) for event in run.Scalars(tag)])


def test_tensorboard_reads_back_a_resumed_study(tmp_path):
    task = hp.Task(
        lambda config, key: jnp.ones(()),
        lambda x, config, key: x * config["rate"],
        lambda x, config: x * len(config["shape"]),
        duration=3,
        direction="minimize",
        curve=True,
    )
    space = hp.Space(rate=hp.Float(0.1, 0.9), shape=hp.Choice([(1, 2)]))
    options = {"algorithm": "random", "population": 4, "path": tmp_path / "study"}
    for budget in 4, 8:
        logger = hp.integrations.TensorBoard(tmp_path / "logs", runs=6)
        result = hp.tune(task, space, budget=budget, callbacks=[logger], **options)

    search, scores = read(tmp_path / "logs/search"), [trial.score for trial in result.trials]
    np.testing.assert_allclose(points(search, "search/score"), list(enumerate(scores)), 1e-6)
    best = [(3, min(scores[:4])), (7, min(scores))]
    np.testing.assert_allclose(points(search, "search/best"), best, 1e-6)
    assert len(list(tmp_path.glob("logs/trial-*"))) == 6

    run, rate = read(tmp_path / "logs/trial-0005"), result.trials[5].config["rate"]
    np.testing.assert_allclose(points(run, "score"), [(n, 2 * rate**n) for n in (1, 2, 3)], 1e-5)
    content = run.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    config = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (config["rate"].number_value, config["shape"].string_value) == (rate, "(1, 2)")
