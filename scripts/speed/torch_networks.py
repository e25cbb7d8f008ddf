"""The networks of flax_networks.py in PyTorch, on its fastest layers. Images are (n, 1, 28, 28)."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import nn

Config = Mapping[str, Any]


def mlp(config: Config, features: int) -> nn.Module:
    widths = [config[name] for name in ("width", "second_width") if name in config]
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise([features, *widths]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], 10))


def cnn(config: Config, features: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([1, config["filters"], config["second_filters"]]):
        convolution = nn.Conv2d(inputs, outputs, config["kernel"], padding="same")
        layers += [convolution, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(49 * outputs, 10))


class Lstm(nn.Module):
    def __init__(self, config: Config, features: int) -> None:
        super().__init__()
        self.cell = nn.LSTM(28, config["width"], batch_first=True)
        self.head = nn.Linear(config["width"], 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.cell(images[:, 0])[1][0][0])


class Transformer(nn.Module):
    def __init__(self, config: Config, features: int) -> None:
        super().__init__()
        width = config["width"]
        self.embed = nn.Linear(28, width)
        self.places = nn.Parameter(0.02 * torch.randn(28, width))
        self.block = nn.TransformerEncoderLayer(
            width, 4, 2 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        self.head = nn.Linear(width, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.block(self.embed(images[:, 0]) + self.places).mean(dim=1))


def vgg(config: Config, features: int) -> nn.Module:
    layers: list[nn.Module] = []
    channels = 1
    for block in range(1, 5):
        filters, kernel = config[f"filters_{block}"], config[f"kernel_{block}"]
        for inputs in channels, filters:
            layers.append(nn.Conv2d(inputs, filters, kernel, padding="same", bias=False))
            layers += [nn.BatchNorm2d(filters), nn.ReLU()]
        layers += [nn.MaxPool2d(2), nn.Dropout(0.2)]
        channels = filters
    head = nn.Linear(channels, 100), nn.ReLU(), nn.Linear(100, 10)
    return nn.Sequential(*layers, nn.Flatten(), *head)


NETWORKS: dict[str, Callable[[Config, int], nn.Module]] = {
    "mlp": mlp,
    "cnn": cnn,
    "lstm": Lstm,
    "transformer": Transformer,
    "vgg": vgg,
}
