"""Unit quaternions (w, x, y, z) over any leading axes, with finite derivatives at zero."""

from types import ModuleType

import numpy as np

from holdstep.physics.arrays import Array

_TINY, _HALF, _TWO = np.array(1e-30), np.array(0.5), np.array(2.0)  # NumPy's cheapest operands
_CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])
# Entry (i, j) of the matrix that left-multiplies by q is _SIGN[i, j] * q[_ENTRY[i, j]].
_ENTRY = np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_SIGN = np.array([[1.0, -1, -1, -1], [1, 1, -1, 1], [1, 1, 1, -1], [1, -1, 1, 1]])
_NEXT = np.array([1, 2, 0])
_PREVIOUS = np.array([2, 0, 1])


def norm(xp: ModuleType, vector: Array) -> Array:
    """Euclidean length along the last axis, which is kept. It is never zero."""
    return xp.sqrt((vector * vector).sum(-1, keepdims=True) + _TINY)


def cross(a: Array, b: Array) -> Array:
    return a.take(_NEXT, -1) * b.take(_PREVIOUS, -1) - a.take(_PREVIOUS, -1) * b.take(_NEXT, -1)


def conjugate(quat: Array) -> Array:
    return quat * _CONJUGATE


def multiply(a: Array, b: Array) -> Array:
    return (a.take(_ENTRY, -1) * _SIGN * b[..., None, :]).sum(-1)


def rotate(quat: Array, vector: Array) -> Array:
    """`vector`, given in the frame that `quat` orients, in the parent frame."""
    twice = 2 * cross(quat[..., 1:], vector)
    return vector + quat[..., :1] * twice + cross(quat[..., 1:], twice)


def unrotate(quat: Array, vector: Array) -> Array:
    """The inverse of `rotate`."""
    return rotate(conjugate(quat), vector)


def exp(xp: ModuleType, rotation: Array) -> Array:
    """The quaternion of a rotation vector (rad)."""
    angle = norm(xp, rotation)
    half = angle * _HALF
    return xp.concatenate([xp.cos(half), rotation * (xp.sin(half) / angle)], axis=-1)


def log(xp: ModuleType, quat: Array) -> Array:
    """The rotation vector of a quaternion, up to 2 pi long, so that `exp` restores its sign."""
    axis = quat[..., 1:]
    sine = norm(xp, axis)
    return axis * (_TWO * xp.arctan2(sine, quat[..., :1]) / sine)


def turn(xp: ModuleType, quat: Array, rotation: Array) -> Array:
    """`quat` turned by a rotation vector given in its own frame."""
    turned = multiply(quat, exp(xp, rotation))
    return turned / norm(xp, turned)


def between(xp: ModuleType, target: Array, origin: Array) -> Array:
    """The shortest rotation vector, in the frame of `origin`, that turns it into `target`."""
    relative = multiply(conjugate(origin), target)
    return log(xp, relative * xp.copysign(_HALF, relative[..., :1]))  # only the sign matters


def align(xp: ModuleType, source: Array, target: Array) -> Array:
    """The smallest rotation that turns the direction `source` into `target`."""
    axis = cross(source, target)
    sine = norm(xp, axis)
    angle = xp.arctan2(sine, (source * target).sum(-1, keepdims=True))
    # Opposite directions have no common normal: any axis across `source` does.
    across = cross(source, xp.asarray([0.6, 0.0, 0.8]))
    axis = xp.where(sine < 1e-12, across / norm(xp, across), axis / sine)
    return exp(xp, axis * angle)
