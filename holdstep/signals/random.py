"""Counter-based random draws, the same on every backend.

The generator is Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, "Parallel random
numbers: as easy as 1, 2, 3", 2011). Its key is (seed + i, episode) and its counter is
(sample, stream and position), so a draw depends on nothing that another env does.
"""

import math
import secrets
from collections.abc import Mapping, Sequence
from enum import IntEnum
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.physics.arrays import HOST, Array, pick

_U32 = [np.array(k, np.uint32) for k in range(33)]  # 0-d arrays are NumPy's cheapest operands
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.array(0x1BD11BDA, np.uint32)
_STREAM_SHIFT = 24
_BLOCK = 256  # draws that an env holds ahead, at the most


class Purpose(IntEnum):
    """The streams. Each has its own, so that changing one part leaves the others' draws alone."""

    START = 0
    PUSHES = 1
    SENSORS = 2  # for an episode's draws, and the next for each sample's
    COMMANDS = 4  # likewise
    PLANNER = 6
    SHARED_DELAY = 7
    WRAPPER = 8  # and up: two for each wrapper over a foreign env
    MODEL = 32  # and up: one for each kind of randomisation
    REFEREE = 64
    GOAL = 65
    CAMERAS = 66  # and the next


def threefry(key0: Array, key1: Array, x0: Array, x1: Array) -> tuple[Array, Array]:
    """Two random words for each counter (x0, x1). All are uint32, and broadcast."""
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    x0 = x0 + key0
    x1 = x1 + key1
    x0, x1 = x0 + 0 * x1, x1 + 0 * x0  # of one shape, so that NumPy can work in place
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x0 += x1
            carried = x1 >> _U32[32 - bits]
            x1 <<= _U32[bits]
            x1 |= carried
            x1 ^= x0
        x0 += keys[group % 3]
        x1 += keys[(group + 1) % 3] + _U32[group]
    return x0, x1


def seed_keys(seed: int | Sequence[int | None] | None, n: int) -> np.ndarray:
    """(n, 2) keys of first episodes: for `seed + i`, for a list of seeds, or from entropy."""
    if isinstance(seed, Sequence | np.ndarray):
        if len(seed) != n:
            raise ValueError(f"Give one seed, or one for each of the {n} envs, not {len(seed)}.")
        return np.concatenate([seed_keys(one, 1) for one in seed])
    first = secrets.randbits(63) if seed is None else checks.count("seed", seed, 0, 2**64 - 1)
    seeds = np.uint64(first) + np.arange(n, dtype=np.uint64)
    # Bits beyond the key's 32 choose where the episode count starts.
    episodes = (seeds >> np.uint64(32)) * np.uint64(0x9E3779B9)
    return np.stack([seeds, episodes], axis=1).astype(np.uint32)


def next_episode(keys: Array) -> Array:
    return keys + np.array([0, 1], np.uint32)


def _uniform_pairs(
    xp: ModuleType, keys: Array, stream: int, samples: Array, positions: np.ndarray
) -> tuple[Array, Array]:
    """Two (positions, n, samples) float32 arrays, uniform on (0, 1); `samples` is (n, samples)."""
    counters = (positions + (stream << _STREAM_SHIFT)).astype(np.uint32)[:, None, None]
    n, count = samples.shape
    # With the long axis last, NumPy's inner loops are long too.
    key0, key1 = keys.T.repeat(count, axis=1)[:, None]
    words = threefry(key0, key1, samples.astype(np.uint32).reshape(1, -1), counters[:, 0])
    first, second = (((w >> _U32[9]).astype(np.float32) + 0.5) * 2.0**-23 for w in words)
    return first.reshape(-1, n, count), second.reshape(-1, n, count)


def _box_muller(xp: ModuleType, first: Array, second: Array) -> tuple[Array, Array]:
    radius = xp.sqrt(-2 * xp.log(first))
    angle = (2 * math.pi) * second
    return radius * xp.cos(angle), radius * xp.sin(angle)


class Draws(NamedTuple):
    normal: Array  # (n, normals)
    uniform: Array  # (n, uniforms), on (0, 1)


_NO_DRAWS = Draws(np.zeros((0, 0)), np.zeros((0, 0)))


class _Block(NamedTuple):
    """The draws of each env's coming samples."""

    keys: Array
    first: Array  # (n,): the sample that it starts at
    values: Array  # (n, samples, draws)


class Stream:
    """A fixed number of normal and uniform draws for each env and sample."""

    def __init__(self, xp: ModuleType, stream: int, normals: int, uniforms: int = 0) -> None:
        self.xp = xp
        self.stream = int(stream)
        self.normals = normals
        self.uniforms = uniforms
        self._normal_pairs = -(-normals // 2)
        self._positions = np.arange(self._normal_pairs + -(-uniforms // 2))
        self._ahead = min(16, _BLOCK // max(1, normals + uniforms)) if xp is np else 0
        self._block: _Block | None = None

    def __call__(self, keys: Array, sample: Array) -> Draws:
        """The draws of sample `sample[i]` of env i."""
        if not len(self._positions):
            return _NO_DRAWS
        return self._split(self._draw(keys, sample, 1)[:, 0])

    def in_turn(self, keys: Array, sample: Array) -> Draws:
        """The same, where each call is mostly for the sample after the last call's.

        NumPy's cost is mostly per call, so there it draws a block of samples ahead.
        """
        if self._ahead < 2 or not len(self._positions):
            return self(keys, sample)
        block = self._block
        if (
            block is None
            or block.keys.shape != keys.shape
            or (sample - block.first).max() >= self._ahead
        ):
            block = self._drawn_from((keys, sample))
        elif block.keys.tobytes() != keys.tobytes() or (sample < block.first).any():
            stale = (block.keys != keys).any(axis=1) | (sample < block.first)
            block = HOST.masked(stale, self._drawn_from, (keys, sample), block)
        self._block = block
        return self._split(pick(np, block.values, sample - block.first))

    def _drawn_from(self, start: tuple[Array, Array]) -> _Block:
        keys, first = start
        return _Block(keys.copy(), first.copy(), self._draw(keys, first, self._ahead))

    def _split(self, values: Array) -> Draws:
        values = self.xp.asarray(values, float)
        return Draws(values[:, : self.normals], values[:, self.normals :])

    def _draw(self, keys: Array, first: Array, count: int) -> Array:
        xp = self.xp
        split = self._normal_pairs
        samples = first[:, None] + np.arange(count)
        a, b = _uniform_pairs(xp, keys, self.stream, samples, self._positions)
        normal = xp.concatenate(_box_muller(xp, a[:split], b[:split]))[: self.normals]
        values = xp.concatenate([normal, a[split:], b[split:]])[: self.normals + self.uniforms]
        # Copied into row order: how a later sum rounds depends on the layout in memory.
        return values.transpose(1, 2, 0).copy()


class Rng:
    """A task's random draws. Each call returns (n, *size) fresh numbers, one row for each env.

    They follow from the env's seed, its episode and the tick alone, on every backend.
    """

    _PAIRS = 64

    def __init__(
        self,
        xp: ModuleType,
        keys: Array,
        stream: int,
        tick: Array | None = None,
        curriculum: Mapping[str, Array] | None = None,
    ) -> None:
        self.xp = xp  # numpy or jax.numpy
        self.n = len(keys)
        self.curriculum = dict(curriculum or {})  # as a view's, for `reset`, which has no view
        self._tick = tick
        self._keys = keys
        self._stream = int(stream)
        self._pairs: tuple[Array, ...] = ()
        self._used = self._drawn = 0

    def of_the_start(self) -> Rng:
        """The draws that `reset` had in this episode, from their first."""
        return Rng(self.xp, self._keys, Purpose.START, None, self.curriculum)

    def _take(self, count: int) -> tuple[Array, ...]:
        """`count` pairs of uniform draws, as two (count, n, 1) arrays."""
        if not self._pairs or self._used + count > self._drawn:
            # This spares NumPy calls, and changes no value.
            ahead = self._PAIRS if self.xp is np and self.n <= 32 else 0
            self._first = self._used
            self._drawn = self._used + max(count, ahead)
            positions = np.arange(self._first, self._drawn)
            tick = self.xp.zeros(self.n, np.uint32) if self._tick is None else self._tick
            self._pairs = _uniform_pairs(
                self.xp, self._keys, self._stream, tick[:, None], positions
            )
        start = self._used - self._first
        self._used += count
        return tuple(half[start : start + count] for half in self._pairs)

    def _shaped(self, draws: Array, shape: int | tuple[int, ...]) -> Array:
        shape = shape if isinstance(shape, tuple) else (shape,)
        return self.xp.asarray(draws[..., 0].T.copy(), float).reshape(self.n, *shape)

    def uniform(
        self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: int | tuple[int, ...] = ()
    ) -> Array:
        """Uniform between `low` and `high`, which broadcast against (n, *size)."""
        low = self.xp.asarray(low)
        high = self.xp.asarray(high)
        return low + (high - low) * self._shaped(self._take(_count(size))[0], size)

    def normal(
        self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0, size: int | tuple[int, ...] = ()
    ) -> Array:
        """Normal, with a `mean` and a `std` that broadcast against (n, *size)."""
        draws = _box_muller(self.xp, *self._take(_count(size)))[0]
        return self.xp.asarray(mean) + self.xp.asarray(std) * self._shaped(draws, size)

    def constant(self, values: ArrayLike) -> Array:
        """`values` for every env, as (n, ...)."""
        return self.xp.asarray(values, float)[None].repeat(self.n, axis=0)


def _count(size: int | tuple[int, ...]) -> int:
    return math.prod(size) if isinstance(size, tuple) else size
