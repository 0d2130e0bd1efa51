import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from holdstep.signals.random import Rng, Stream, seed_keys, threefry


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [  # Random123's known answers for threefry2x32 with 20 rounds
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_the_generator_is_the_published_one(key, counter, expected):
    words = threefry(*(np.array([word], np.uint32) for word in (*key, *counter)))
    assert tuple(int(word[0]) for word in words) == expected


def test_draws_have_their_distributions_and_are_uncorrelated():
    normal, uniform = Stream(np, 3, 3, 3)(seed_keys(0, 20_000), np.full(20_000, 7, np.int32))
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01
    assert abs(np.corrcoef(np.hstack([normal, uniform]).T) - np.eye(6)).max() < 0.03


@given(st.integers(0, 2**40), st.integers(1, 40), st.integers(0, 500))
def test_a_draw_does_not_depend_on_the_batch_or_on_the_block(seed, width, tick):
    alone, keys = Stream(np, 3, width, 2), seed_keys(seed + 299, 1)
    for own, earlier in (
        (keys, tick + 1),
        (keys + 1, tick),
        (keys, max(tick - 3, 0)),
        (keys, tick),
    ):
        single = alone.in_turn(own, np.array([earlier], np.int32))
    batch = Stream(np, 3, width, 2)(seed_keys(seed, 300), np.full(300, tick, np.int32))
    for one, many in zip(single, batch, strict=True):
        np.testing.assert_array_equal(one[0], many[299])
    small, large = Rng(np, keys, 0), Rng(np, seed_keys(seed, 300), 0)
    for size in (width, 50, 3):
        np.testing.assert_array_equal(small.normal(size=size)[0], large.normal(size=size)[299])


def test_seeds_beyond_32_bits_are_distinct():
    assert seed_keys(5, 1).tolist() != seed_keys(5 + 2**32, 1).tolist()
