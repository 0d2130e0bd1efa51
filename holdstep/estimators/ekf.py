"""`ekf`: a Kalman filter on the full MuJoCo dynamics, in the tangent space."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from holdstep import checks
from holdstep.estimators.base import Setup
from holdstep.estimators.model_error import Lesson, ModelError
from holdstep.estimators.predictor import Memory, Predictor, Stage, expected, freedom, newest
from holdstep.estimators.screening import Screen, is_ordinary, screened
from holdstep.physics.arrays import Array, times
from holdstep.signals.channel import Channel
from holdstep.signals.sensing import Readings

LEAST_NOISE = 1e-4  # no sensor is trusted beyond this, which keeps float32 well conditioned
UNKNOWN = (0.1, 0.3, 0.1)  # the deviations of positions, velocities and activations never measured
FORCE_ERROR = 0.3  # of what a force or acceleration sensor reads, the part that a model misses
MOST_DOFS = 8  # beyond this an audit runs it on request only
LARGEST_PROBE = (0.01, 0.3)  # in position and in velocity


class Belief(NamedTuple):
    sim: Array
    covariance: Array  # (n, nx, nx), with x = (position tangent, qvel, act)
    swing: Array  # (n, nv): how much the model changed each velocity in the last stage
    error: ModelError | None
    screens: dict[str, Screen]


@dataclass(frozen=True)
class Ekf(Predictor):
    """Fuses any MJCF sensor, at its own sample time.

    Each stage starts by adding process noise to the velocities: `process_noise`² dt, plus the
    square of `model_error` times the last stage's change of velocity. It then runs the model from
    the mean, and from one point along each column of the covariance's Cholesky factor L. The
    differences are F = A L for the end state and G = R^-½ C L for the readings, so that

        x += F (I + G'G)⁻¹ G' R^-½ r    and    P = F (I + G'G)⁻¹ F'.

    Differences across the filter's own uncertainty see a contact that is about to close, which
    a derivative at the mean does not.
    """

    has_covariance = True

    process_noise: float = 0.2  # rad/s² or m/s², per square root of a hertz
    model_error: float = 0.05

    def __post_init__(self) -> None:
        checks.number("process_noise", self.process_noise)
        checks.number("model_error", self.model_error)

    def channels(self, setup: Setup) -> tuple[Channel, ...]:
        return setup.sensors

    def drawback(self, setup: Setup) -> str | None:
        if setup.model.nv > MOST_DOFS:
            return f"it is slow beyond {MOST_DOFS} degrees of freedom"
        return None

    def footprint(self, setup: Setup, rollout: int) -> int:
        probes = self.plant(setup).space.dim
        covariances = self.window(setup).stages * probes**2
        return super().footprint(setup, rollout) + probes * rollout + covariances

    def believe(self, setup: Setup, packets: Readings) -> Belief:
        model = setup.model
        state = setup.measured(packets)
        deviation = np.repeat(UNKNOWN, [model.nv, model.nv, model.na])
        for channel in setup.of_kind("qpos", "qvel"):
            deviation[channel.dofs + model.nv * (channel.kind == "qvel")] = _deviation(channel)
        deviation[model.nv : 2 * model.nv] *= freedom(setup)
        n = len(state)
        sim = self.plant(setup).start(state, setup.rows(setup.neutral, n))
        return Belief(
            sim,
            setup.rows(np.diag(deviation**2), n),
            setup.xp.zeros((n, model.nv)),
            *self.unlearnt(setup, n),
        )

    def correct(self, setup: Setup, belief: Belief, stage: Stage) -> Belief:
        xp = setup.xp
        plant = self.plant(setup)
        model = setup.model
        n = len(belief.sim)
        nx = plant.space.dim
        columns = xp.linalg.cholesky(self._disturbed(setup, belief, stage)).swapaxes(1, 2)
        largest = np.repeat([*LARGEST_PROBE, np.inf], [model.nv, model.nv, model.na])
        reach = 1 / xp.maximum((abs(columns) / largest).max(axis=2, keepdims=True), 1)

        # Row 0 of each env is its mean, the next nx are the probes, and then comes any twin.
        rows = self.copies(
            setup, belief, xp.concatenate([xp.zeros((n, 1, nx)), reach * columns], axis=1)
        )
        each = len(rows.sim) // n
        start = rows.sim[:, plant.state]
        channels = [c for c in self.channels(setup) if c.name in stage.samples]
        run = self.rollout(
            setup,
            rows,
            stage.ctrl.repeat(each, axis=0),
            skip=stage.skip.repeat(each, axis=0),
            states=any(c.reads_state for c in channels),
            sensordata=not all(c.reads_state for c in channels),
        )
        ends = run.sim.reshape(n, each, -1)
        mean = ends[:, 0, plant.state]
        probes = slice(1, 1 + nx)
        pair = slice(None, None, 1 + nx)  # the mean, and any twin
        spread = plant.space.minus(xp, ends[:, probes, plant.state], mean[:, None]) / reach  # F'

        information = xp.eye(nx)
        pull = xp.zeros((n, each - nx, nx))
        screens = dict(belief.screens)
        ordinary = xp.full((n, model.nv), bool(channels))
        for channel in channels:
            value, at, valid = stage.samples[channel.name]
            reads = expected(setup, channel, at.repeat(each, axis=0), start, run).reshape(
                n, each, *value.shape[1:]
            )
            residuals = channel.space.minus(xp, value[:, None], reads[:, pair])
            residual = residuals[:, 0]
            screen, taken = screened(setup, channel, screens[channel.name], residual, valid)
            screens[channel.name] = screen
            ordinary &= is_ordinary(setup, channel, screen).all(axis=1, keepdims=True)
            weight = taken.kept / self._noise(setup, channel, value, residual)
            slopes = (
                channel.space.minus(xp, reads[:, probes], reads[:, :1]) * weight[:, None]
            ).reshape(n, nx, -1) / reach  # G'
            information = information + slopes @ slopes.swapaxes(1, 2)
            pull = pull + times(
                xp, slopes[:, None], (residuals * weight[:, None]).reshape(n, each - nx, -1)
            )
        gain = setup.flow.solve(information, spread).swapaxes(1, 2)
        passed = (
            ends[:, :, None, plant.state]
            if run.states is None
            else run.states.reshape(n, each, *run.states.shape[1:])
        )
        lesson = Lesson(passed[:, pair], times(xp, gain[:, None], pull), ordinary)
        error, change = self.learnt(setup, belief, stage, lesson)
        state = plant.space.plus(xp, mean, change)
        covariance = gain @ spread
        swing = (mean - belief.sim[:, plant.state])[:, model.nq : model.nq + model.nv]
        return Belief(
            setup.flow.assign(ends[:, 0], (plant.state, state)),
            (covariance + covariance.swapaxes(1, 2)) / 2,
            swing,
            error,
            screens,
        )

    def _disturbed(self, setup: Setup, belief: Belief, stage: Stage) -> Array:
        """The covariance with the stage's process noise."""
        xp = setup.xp
        model = setup.model
        covariance = belief.covariance
        seconds = (stage.ctrl.shape[1] - stage.skip[:, None]) * setup.clock.timestep
        kick = self.process_noise**2 * seconds + (self.model_error * belief.swing) ** 2
        kick = kick * freedom(setup) ** 2
        noise = xp.concatenate([0 * kick, kick, xp.zeros((len(kick), model.na))], axis=1)
        # Constraints and converged activations leave directions with no variance at all.
        epsilon = xp.finfo(covariance.dtype).eps
        noise = noise + 100 * epsilon * xp.einsum("nii->ni", covariance) + epsilon**1.25
        return covariance + noise[..., None] * xp.eye(noise.shape[1])

    def _noise(self, setup: Setup, channel: Channel, value: Array, residual: Array) -> Any:
        """The deviation of each reading from what an exact state would predict."""
        deviation = _deviation(channel)
        if not channel.reads_force:
            return deviation
        # Forces jump with model errors and contact timing, however well the state is known.
        size = (value**2).sum(axis=2, keepdims=True) * FORCE_ERROR**2 + (residual**2).sum(
            axis=2, keepdims=True
        )
        return setup.xp.sqrt(deviation**2 + size)

    def covariance(self, setup: Setup, state: Memory) -> Array:
        """The (n, nx, nx) covariance of the present estimate, computed on request."""
        belief = newest(state)
        ctrl, skip, _ = self.ahead(setup, state)
        substeps = max(setup.clock.substeps, math.ceil(ctrl.shape[1] / 16))
        for start in range(0, ctrl.shape[1], substeps):
            part = ctrl[:, start : start + substeps]
            belief = self.correct(
                setup, belief, Stage(part, setup.xp.clip(skip - start, 0, part.shape[1]), {})
            )
        return belief.covariance


def _deviation(channel: Channel) -> np.ndarray:
    """The filter does not estimate a sensor's bias, so it counts it as noise."""
    return np.maximum(np.hypot(channel.noise, channel.sensor.bias), LEAST_NOISE)
