"""The least-squares problem of some stretches, with their unknown starts projected out.

A stretch's start is as unknown as the figures are. To first order, a change of it moves the gaps
along a few directions. Removing those leaves a problem in the figures alone.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from holdstep.identification.rollouts import Rollouts
from holdstep.identification.stretches import Stretches

_START_STEP = 0.2  # of a start's doubt, for differences
_OUTLIER = 4.0  # RMS gaps, beyond which a sample counts for less


class Linearised(NamedTuple):
    residuals: np.ndarray  # (stretches, rows)
    jacobian: np.ndarray  # (figures, stretches, rows)


class Problem:
    """`refresh` it at some figures, and it holds for those nearby."""

    def __init__(self, rollouts: Rollouts, stretches: Stretches) -> None:
        self.rollouts = rollouts
        self.figures = rollouts.figures
        self.stretches = stretches
        self.shift = np.zeros_like(stretches.doubt)  # of each start from its guess, in doubts
        rig = rollouts.rig
        pairs = list(zip(rig.encoders, stretches.samples, strict=True))
        self.logged = np.hstack([s.values.reshape(len(s.time), -1) for _, s in pairs])
        self.present = np.isfinite(self.logged)
        self.joints = np.concatenate([np.tile(e.joints, s.time.shape[1]) for e, s in pairs])
        noise = np.concatenate(
            [np.tile(e.series.roughness[e.entries], s.time.shape[1]) for e, s in pairs]
        )
        self._noise = noise + 3e-5
        self.weights = self.present / noise

    def starts(self, shift: np.ndarray) -> np.ndarray:
        guess = np.broadcast_to(
            self.stretches.guess, (*shift.shape[:-1], self.stretches.guess.shape[1])
        )
        return self.rollouts.engine.space.plus(np, guess, shift * self.stretches.doubt)

    def gaps(self, x: np.ndarray, shift: np.ndarray | None = None) -> np.ndarray:
        starts = self.starts(self.shift[None] if shift is None else shift)
        return self.rollouts.gaps(self.stretches, np.atleast_2d(x), starts)

    def _with_starts(self, gaps: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """The weighted gaps, and then how far each start is from its guess."""
        shift = np.broadcast_to(shift, (*gaps.shape[:-1], shift.shape[-1]))
        return np.concatenate([gaps * self.weights, shift], axis=-1)

    def refresh(self, x: np.ndarray) -> np.ndarray:
        """Weigh the samples by their gaps at `x`, and improve the starts. Returns the new gaps."""
        size = self.shift.shape[1]
        shifts = self.shift + _START_STEP * np.eye(1 + size, size, -1)[:, None]
        gaps = self.gaps(x, shifts)
        self._reweigh(gaps[0], (gaps[1:] - gaps[0]) / _START_STEP)
        rows = self._with_starts(gaps, shifts)
        self._directions, triangle = np.linalg.qr(
            (rows[1:] - rows[0]).transpose(1, 2, 0) / _START_STEP
        )
        step = np.linalg.solve(triangle, self._directions.mT @ rows[0][..., None])[..., 0]
        tried = self.shift - np.array([0, 0.3, 1])[:, None, None] * step
        gaps = np.concatenate([gaps[:1], self.gaps(x, tried[1:])])
        best = (
            (self._with_starts(gaps, tried) ** 2).sum(axis=2).argmin(axis=0),
            np.arange(len(step)),
        )
        self.shift = tried[best]
        return gaps[best]

    def _reweigh(self, gaps: np.ndarray, by_start: np.ndarray) -> None:
        """Gaps that follow each other, as a model's error makes them, count as fewer samples."""
        weighted = (by_start * self.weights).transpose(1, 0, 2)
        normal = weighted @ weighted.mT + np.eye(len(by_start))
        pull = weighted @ (gaps * self.weights)[..., None] + self.shift[..., None]
        gaps = gaps - (np.linalg.solve(normal, pull).mT @ by_start.transpose(1, 0, 2))[:, 0]
        for joint in np.unique(self.joints):
            rows = self.joints == joint
            own = gaps[:, rows]
            spread = np.sqrt((own**2).sum() / self.present[:, rows].sum())
            spread = max(spread, 0.3 * self._noise[rows].min())
            following = np.clip(
                (own[:, 1:] * own[:, :-1]).sum() / max((own**2).sum(), 1e-300), 0, 0.95
            )
            inflation = min((1 + following) / (1 - following), rows.sum() / 2)
            huber = 1 / np.maximum(abs(own) / (_OUTLIER * spread), 1)
            self.weights[:, rows] = self.present[:, rows] * np.sqrt(huber / inflation) / spread

    def residuals(self, x: np.ndarray) -> np.ndarray:
        """(variants, stretches, rows), in standard deviations."""
        rows = self._with_starts(self.gaps(x), self.shift).transpose(1, 0, 2)
        return (rows - rows @ self._directions @ self._directions.mT).transpose(1, 0, 2)

    def errors(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gaps from the starts that suit `x` best, and their RMS for each joint."""
        for _ in range(3):
            gaps = self.refresh(x)
        by_joint = self.joints[:, None] == np.arange(self.rollouts.rig.model.njnt)
        counts = np.maximum(self.present.sum(axis=0) @ by_joint, 1)
        return gaps, np.sqrt((gaps**2).sum(axis=0) @ by_joint / counts)

    def misfit(self, x: np.ndarray) -> float:
        """The joints' RMS gaps over their noise, as a geometric mean."""
        joints = np.setdiff1d(self.joints, self.figures.still)
        noise = [self._noise[self.joints == joint].max() for joint in joints]
        return float(np.exp(np.log(self.errors(x)[1][joints] / noise + 0.1).mean()))

    def unexplained_seconds(self, x: np.ndarray) -> float:
        """The shift in time that would make gaps as large as those that are not noise.

        A delay can hide in whatever the model lacks, however many samples there are.
        """
        model = self.rollouts.rig.model
        joints = np.setdiff1d(self.joints, self.figures.still)
        gaps = np.where(self.present, self.gaps(x)[0], np.nan)
        slow = [np.nanmean((own := gaps[:, self.joints == j])[:, 1:] * own[:, :-1]) for j in joints]
        speeds = self.stretches.guess[:, model.nq + model.jnt_dofadr[joints]]
        return float(np.sqrt(max(np.median(slow / np.mean(speeds**2 + 1e-12, axis=0)), 0)))

    def costs_by_joint(self, x: np.ndarray) -> np.ndarray:
        """(variants, the rig's joints)."""
        squares = (self.residuals(x)[..., : len(self.joints)] ** 2).sum(axis=1)
        return squares @ (self.joints[:, None] == np.arange(self.rollouts.rig.model.njnt))

    def steps(self, x: np.ndarray) -> np.ndarray:
        figures = self.figures
        return np.where(x + figures.step > figures.high, -figures.step, figures.step)

    def linearised(self, x: np.ndarray, free: np.ndarray, steps: np.ndarray) -> Linearised:
        rows = self.residuals(np.vstack([x, x + np.diag(steps)[free]]))
        rows[1:] -= rows[0]
        rows[1:] /= steps[free, None, None]
        return Linearised(rows[0], rows[1:])

    def linearised_well(self, x: np.ndarray, free: np.ndarray, steps: np.ndarray) -> Linearised:
        """From both sides where it can. One side's error would pass for knowledge of a figure."""
        figures = self.figures
        is_inside = (x - steps >= figures.low) & (x - steps <= figures.high)
        both = is_inside & (abs(steps) == figures.step)
        residuals, jacobian = self.linearised(x, free, steps)
        jacobian[both[free]] += self.linearised(x, free & both, -steps).jacobian
        jacobian[both[free]] /= 2
        return Linearised(residuals, jacobian)

    def solve(
        self, x: np.ndarray, free: np.ndarray, evaluations: int, share: float
    ) -> tuple[np.ndarray, float, float]:
        """Better figures, and the sum of squares before and after. A gain of `share` ends it."""
        figures = self.figures
        prior = figures.prior[free]
        whitening = np.linalg.inv(np.linalg.cholesky(figures.covariance[np.ix_(free, free)]))
        costs = []

        def whole(part: np.ndarray) -> np.ndarray:
            full = x.copy()
            full[free] = part
            return full

        def stacked(residuals: np.ndarray, part: np.ndarray) -> np.ndarray:
            return np.concatenate([residuals.ravel(), whitening @ (part - figures.nominal[free])])

        # SciPy gets the problem turned so that the residual lies along the first axis. It is the
        # same one, in a row for each figure and not for each sample.
        def residual(part: np.ndarray) -> np.ndarray:
            costs.append(np.linalg.norm(stacked(self.residuals(whole(part)), part)))
            return np.eye(1 + len(part))[0] * costs[-1]

        def jacobian(part: np.ndarray) -> np.ndarray:
            if len(costs) >= evaluations:  # SciPy asks for one more than it uses
                return np.eye(1 + len(part), len(part))
            residuals, columns = self.linearised(whole(part), free, self.steps(whole(part)))
            columns = columns.reshape(len(part), -1)
            rows = stacked(residuals, part)
            along = (columns @ residuals.ravel() + rows[-len(part) :] @ whitening) / np.linalg.norm(
                rows
            )
            across = columns @ columns.T + whitening.T @ whitening - np.outer(along, along)
            sizes, axes = np.linalg.eigh(across * np.outer(prior, prior))
            return np.vstack([along, np.sqrt(np.maximum(sizes, 0))[:, None] * axes.T / prior])

        inside = 1e-3 * figures.step[free]
        low, high = figures.low[free], figures.high[free]
        start = np.clip(x[free], low + inside, high - inside)
        # SciPy's first trust region is as large as its start, so that is put at zero.
        result = least_squares(
            lambda change: residual(start + change),
            np.zeros(len(start)),
            lambda change: jacobian(start + change),
            (low - start, high - start),
            x_scale=50 * figures.step[free] * np.sqrt(len(start)),
            ftol=share,
            max_nfev=evaluations,
        )
        return whole(start + result.x), costs[0] ** 2, 2 * result.cost
