"""Small tasks, and a plain Flax training loop to compare the engine with."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import jaxhpo as hp
from jaxhpo.engine import Engine, Job
from jaxhpo.supervised.order import shuffled


def blobs(rows=140, seed=0, **options):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 3
    x = (rng.normal(size=(rows, 6)) + 1.5 * np.eye(3, 6)[y]).astype(np.float32)
    return hp.data.from_arrays(x, y, **options)


def mlp(config, spec, rngs):
    width, start = config.get("width", 8), nnx.initializers.normal(0.3)
    return nnx.Sequential(
        nnx.Linear(spec.input_shape[-1], width, kernel_init=start, rngs=rngs),
        jnp.tanh,
        nnx.Linear(width, spec.outputs, kernel_init=start, rngs=rngs),
    )


def descent(duration=20, **options):
    """Gradient descent on |x|^2 from ones, whose end is known in closed form."""
    return hp.Task(
        lambda config, key: jnp.ones(config.get("size", 3)),
        lambda x, config, key: x - config["lr"] * 2 * x,
        lambda x, config: jnp.sum(x**2),
        duration=duration,
        direction="minimize",
        **options,
    )


def descended(config, steps=20):
    return config.get("size", 3) * (1 - 2 * config["lr"]) ** (2 * steps)


def outcomes(engine, jobs, **options):
    jobs = [job if isinstance(job, Job) else Job(job) for job in jobs]
    found = [outcome for batch in engine.run(jobs, **options) for outcome in batch]
    return sorted(found, key=lambda outcome: outcome.index)


def run(task, jobs, seed=0):
    with Engine(task, seed=seed) as engine:
        return outcomes(engine, jobs)


def plain_loop(build, config, data, rule, *, fold=0, folds=None, repeat=0, weights=(1, 1, 1)):
    """Train stock Flax on true, unfilled batches. Return the validation logits and labels."""
    init_key, key = np.random.SeedSequence([0, repeat, fold]).generate_state(4).reshape(2, 2)
    train, validation = data.split(folds).folds[fold]
    made = nnx.jit(lambda key: build(config, data.spec, nnx.Rngs(jax.random.wrap_key_data(key))))
    model = made(init_key)
    weights = np.array(weights) / np.array(weights)[data.labels(train)].mean()
    optimizer = nnx.Optimizer(model, rule, wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x, y):
        def loss(model):
            losses = optax.softmax_cross_entropy_with_integer_labels(model(x), y)
            return jnp.mean(losses * jnp.array(weights)[y])

        optimizer.update(model, nnx.grad(loss)(model))

    places, size = np.arange(len(train), dtype=np.uint32), config["batch_size"]
    for epoch in range(config["epochs"]):
        order = train[shuffled(np, places, np.uint32(len(train)), key, np.uint32(epoch))]
        for first in range(0, len(order), size):
            step(model, optimizer, *data.take(order[first : first + size]))
    model.eval()
    x, y = data.take(validation)
    return np.asarray(nnx.jit(lambda model: model(x))(model)), y


def cross_entropy(logits, y):
    logits = logits.astype(np.float64)
    return np.mean(np.log(np.exp(logits).sum(axis=-1)) - logits[np.arange(len(y)), y])
