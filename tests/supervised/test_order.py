import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxhpo.supervised.order import batch_places, shuffled

KEY = np.array([7, 11], np.uint32)


def order(rows, epoch):
    return shuffled(np, np.arange(rows, dtype=np.uint32), np.uint32(rows), KEY, np.uint32(epoch))


@pytest.mark.parametrize(("rows", "batch"), [(1, 1), (2, 2), (97, 10), (100, 10), (5000, 64)])
def test_every_row_counts_once_in_each_epoch(rows, batch):
    steps = -(-rows // batch)
    for epoch in range(3):
        numbers = np.arange(epoch * steps, (epoch + 1) * steps, dtype=np.uint32)[:, None]
        epochs, places, counted = batch_places(numbers, np.uint32(rows), batch, batch + 3)
        picked = shuffled(np, places, np.uint32(rows), KEY, epochs)
        assert sorted(picked[counted]) == list(range(rows))


def test_the_device_and_the_host_agree():
    on_device = jax.jit(lambda *arguments: shuffled(jnp, *arguments))
    np.testing.assert_array_equal(
        on_device(np.arange(1001, dtype="u4"), np.uint32(1001), KEY, np.uint32(5)), order(1001, 5)
    )


def test_places_and_neighbours_are_uniform_over_epochs():
    orders = np.stack([order(20, epoch) for epoch in range(4000)])
    assert stats.chisquare(np.bincount(orders[:, 0])).pvalue > 1e-3
    assert stats.chisquare(np.bincount((orders[:, 1] + 20 - orders[:, 0]) % 20)[1:]).pvalue > 1e-3


def test_batches_of_sorted_rows_are_mixed_like_random_draws():
    shares = np.concatenate([(order(6400, e) < 3200).reshape(-1, 64).mean(1) for e in range(30)])
    assert shares.std() == pytest.approx(0.5 / 8, rel=0.1)
