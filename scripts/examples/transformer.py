"""Sweep a small transformer language model over its width and learning rate.

    python scripts/examples/transformer.py

It learns to predict the next byte of the Python documentation that comes with Python itself, so
nothing is downloaded. All widths train in the same few programs.
"""

import math
from collections.abc import Mapping
from pydoc_data.topics import topics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import jaxhpo as hp

CONTEXT, HEADS, LAYERS = 32, 2, 2


class Block(nnx.Module):
    """Causal self-attention and a dense network, each around a residual connection."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(HEADS, width, decode=False, rngs=rngs)
        self.dense = nnx.Sequential(
            nnx.LayerNorm(width, rngs=rngs),
            nnx.Linear(width, 4 * width, rngs=rngs),
            nnx.gelu,
            nnx.Linear(4 * width, width, rngs=rngs),
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        x += self.attention(self.norm(x), mask=jnp.tri(x.shape[1], dtype=bool))
        return x + self.dense(x)


class Transformer(nnx.Module):
    """Maps tokens, (batch, length), to logits for the token after each."""

    def __init__(self, width: int, tokens: int, layers: int, rngs: nnx.Rngs) -> None:
        self.tokens = nnx.Embed(tokens, width, rngs=rngs)
        self.places = nnx.Param(0.02 * rngs.params.normal((CONTEXT, width)))
        self.layers = nnx.Sequential(
            *(Block(width, rngs) for _ in range(layers)),
            nnx.LayerNorm(width, rngs=rngs),
            nnx.Linear(width, tokens, rngs=rngs),
        )

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return self.layers(self.tokens(tokens) + self.places[...])


def build(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    return Transformer(config["width"], spec.outputs, config.get("layers", LAYERS), rngs)


def corpus(rows: int = 4000) -> hp.data.Dataset:
    """Return rows of text, with the next token as the label of each token."""
    # Some topics repeat others, and a repeated paragraph could land in two splits.
    paragraphs = dict.fromkeys(part for text in topics.values() for part in text.split("\n\n"))
    text = " ".join(" ".join(paragraphs).split()).encode()[: rows * CONTEXT + 1]
    alphabet, tokens = np.unique(np.frombuffer(text, np.uint8), return_inverse=True)
    x, y = tokens[:-1].reshape(rows, CONTEXT), tokens[1:].reshape(rows, CONTEXT)
    classes = range(len(alphabet))
    return hp.data.from_arrays(x, y, validation=0.1, test=0.1, classes=classes, shuffle=False)


task = hp.Supervised(
    build, corpus(), optimizer="adamw", schedule="warmup_cosine", steps=300, metric="loss"
)
space = hp.Space(width=hp.Int(16, 64, step=8), lr=hp.Float(3e-4, 3e-2, log=True))

if __name__ == "__main__":
    result = hp.tune(task, space, budget=12, population=6)
    for trial in result.top(4):
        print(f"{trial.score / math.log(2):.2f} bits a byte  {trial.config}")
    final = result.refit()
    print(
        f"On the test text: {final.test_score / math.log(2):.2f} bits a byte. "
        f"Letter frequencies alone give {final.baseline / math.log(2):.2f}."
    )
