import optax
import pytest
from flax import nnx
from training import blobs, mlp, run

import jaxhpo as hp

DATA = blobs()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adan"}, "Did you mean 'adam'"),
        ({"optimizer": optax.adam(0.1)}, "lambda config, steps"),
        ({"optimizer": "adam", "momentum": 0.9}, "takes no momentum"),
        ({"optimizer": lambda config, steps: optax.sgd(1), "lr": 0.1}, "no effect"),
        ({"schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"lr": -1}, "at least 0"),
        ({"momentum": 9}, "at most 1"),
        ({"batch_size": 0.5}, "whole number"),
        ({"epochs": 1, "steps": 1}, "not as both"),
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"metric": "rmse"}, "metric for classes"),
        ({"metric": lambda outputs, y: 0.0}, "needs direction"),
        ({"metrics": [lambda outputs, y: outputs]}, "must return a number"),
        ({"loss": lambda outputs, y: outputs.mean()}, "Leave out the mean"),
        ({"class_weights": [1, 2]}, "needs 3 numbers"),
        ({"class_weights": {7: 2}}, "class in class_weights 7"),
        ({"augment": lambda key, x: x[:2]}, "one row like x"),
    ],
)
def test_bad_settings_are_refused_at_once(options, message):
    with pytest.raises(hp.InputError, match=message):
        hp.Supervised(mlp, DATA, **options)


def test_a_parameter_cannot_be_both_fixed_and_searched():
    with pytest.raises(hp.InputError, match="'lr' is both searched and fixed"):
        hp.plan(hp.Supervised(mlp, DATA, lr=0.1), [{"lr": 0.2}])


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda config, spec, rngs: nnx.Linear(6, 2, rngs=rngs), {}, "3 classes"),
        (lambda config, spec, rngs: None, {}, "NNX or Linen module"),
        (mlp, {"frozen": "layer"}, "Did you mean 'layers'"),
        (mlp, {"epochs": 2**31}, "the limit is"),
    ],
)
def test_a_model_that_cannot_train_is_named_before_training(build, options, message):
    assert message in run(hp.Supervised(build, DATA, **options), [{}])[0].error
