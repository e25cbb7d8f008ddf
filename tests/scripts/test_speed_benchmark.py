"""The speed suite must give both sides the same work, and judge its figures rightly."""

import math
from types import SimpleNamespace

import jax
import pytest
from flax import nnx
from speed import flax_networks, output
from speed.case import Case
from speed.figures import Figure
from speed.workloads import WORKLOADS, Size, sample


@pytest.mark.parametrize(
    "name", ["mlp-mixed", "cnn-mixed", "lstm-mixed", "transformer-mixed", "vgg-mixed"]
)
def test_a_network_and_its_twin_have_equally_many_weights(name):
    pytest.importorskip("torch")
    from speed import torch_networks

    network, spec = WORKLOADS[name].network, SimpleNamespace(input_shape=(28, 28, 1))
    [config] = WORKLOADS[name].configs(Size(1, 0, 1, 0), seed=3)
    model = nnx.eval_shape(lambda: flax_networks.NETWORKS[network](config, spec, nnx.Rngs(0)))
    ours = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(nnx.state(model, nnx.Param)))
    theirs = sum(p.numel() for p in torch_networks.NETWORKS[network](config, 784).parameters())
    second_bias = 4 * config["width"] if network == "lstm" else 0  # PyTorch's LSTM has two.
    assert ours == theirs - second_bias


def test_a_sample_spans_the_sizes_and_scales_up_by_the_epochs(tmp_path):
    configs = [
        {"width": w, "batch_size": 8, "epochs": e} for e in (1, 3) for w in (4, 1, 3, 2, 6, 5)
    ]
    chosen = sample(configs, 2)
    assert [configs[index]["width"] for index in chosen] == [2, 5]
    assert Case(tmp_path, "mlp", configs, chosen, False).whole(10.0) == 120


@pytest.mark.parametrize(
    ("figure", "line"),
    [
        (Figure("a", 2.5, "times", least=2), "| a | 2.5 times | at least 2, met |"),
        (Figure("a", 1.5, "times", least=2), "| a | 1.5 times | at least 2, missed |"),
        (Figure("a", 66.123, "ms", most=25), "| a | 66.12 ms | at most 25, missed |"),
        (Figure("a", None, "times b", least=2), "| a | not installed: times b | at least 2 |"),
        (Figure("a", 7, "MB"), "| a | 7 MB |  |"),
    ],
)
def test_a_figure_says_whether_it_met_its_target(figure, line):
    assert output.figure_line(figure) == line
