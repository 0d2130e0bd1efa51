"""CartPole's delay margin, predicted from eigenvalues and then measured."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
import scipy.linalg

import holdstep
from holdstep import Dynamics, Sensor
from holdstep.estimators import Direct, Ekf, FiniteDifference, Kalman, LowPass, Observer
from holdstep.estimators.ekf import LEAST_NOISE
from studies.common import Study

STUDY = Study(__file__)
CONFIG = STUDY.config
GAIN = np.array([CONFIG.gain])
DT = 0.02
START = 1e-6
ESTIMATORS = {
    "direct": Direct(),
    "finite_difference": FiniteDifference(),
    "low_pass": LowPass(CONFIG.cutoff_hz),
    "observer": Observer(*CONFIG.observer_gains, learns=False),
    "kalman": Kalman(CONFIG.process_noise, 0, learns=False),
    "ekf": Ekf(CONFIG.process_noise, 0, learns=False),
}


def substep(mass_factor: float, physics_hz: int) -> tuple[np.ndarray, ...]:
    model = gym.make("holdstep/CartPole-v0", physics_hz=physics_hz).unwrapped.model
    model.body_mass[:] *= mass_factor
    model.body_inertia[:] *= mass_factor
    return Dynamics(model).linearize([0, 0], [0, 0], [0])


class Loop:
    """The linear loop, written apart from holdstep's estimators.

    Its state is the plant as of the delay ago, the estimator's memory, and the commands since.
    """

    def __init__(
        self, name: str, mass_factor: float = CONFIG.mass_factor, physics_hz: int = 500
    ) -> None:
        self.name = name
        self.substeps = round(DT * physics_hz)
        self.timestep = 1 / physics_hz
        self.plant = substep(mass_factor, physics_hz)
        self.nominal = substep(1, physics_hz)
        a = np.linalg.matrix_power(self.nominal[0], self.substeps)
        reads = np.eye(2, 4)
        kick = a @ np.diag([0, 0, 1, 1]) @ a.T * CONFIG.process_noise**2 * DT
        prior = scipy.linalg.solve_discrete_are(a.T, reads.T, kick, LEAST_NOISE**2 * np.eye(2))
        self.correction = prior[:, :2] @ np.linalg.inv(prior[:2, :2] + LEAST_NOISE**2 * np.eye(2))
        if name == "observer":
            self.correction = np.kron(
                [[CONFIG.observer_gains[0]], [CONFIG.observer_gains[1] / DT]], np.eye(2)
            )

    def matrix(self, lag: int) -> np.ndarray:
        """One tick, for a delay of `lag` substeps."""
        basis = np.eye(9 + lag // self.substeps + 1)
        late, memory, sent = basis[:4], basis[4:8], basis[8:]  # the newest command is first

        def run(
            model: tuple[np.ndarray, ...], state: np.ndarray, oldest: int, newest: int
        ) -> np.ndarray:
            for age in range(oldest, newest, -1):
                state = model[0] @ state + model[1] * sent[(age - 1) // self.substeps]
            return state

        late = run(self.plant, late, lag + self.substeps, lag)
        if self.name in ("finite_difference", "low_pass"):
            held = np.exp(-2 * np.pi * CONFIG.cutoff_hz * DT) * (self.name == "low_pass")
            estimate = memory = np.vstack(
                [late[:2], held * memory[2:] + (1 - held) * (late[:2] - memory[:2]) / DT]
            )
        elif self.name == "direct":
            estimate = memory = late
        else:
            memory = run(self.nominal, memory, lag + self.substeps, lag)
            memory = memory + self.correction @ (late - memory)[:2]
            estimate = run(self.nominal, memory, lag, 0)
        return np.vstack([late, memory, GAIN @ estimate, sent[:-1]])

    def radius(self, lag: int) -> float:
        return abs(np.linalg.eigvals(self.matrix(lag))).max()

    def margin(self) -> str:
        return largest(lambda lag: self.radius(lag) < 1, self.timestep)


def largest(stable: Callable[[int], bool], timestep: float) -> str:
    low = 0
    high = round(CONFIG.longest_delay / timestep)
    if stable(high):
        return f"over {1000 * CONFIG.longest_delay:g}"
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if stable(middle) else (low, middle)
    return f"{1000 * low * timestep:g}"


def simulate(name: str, lag: int, seconds: float) -> np.ndarray:
    """The pole's angle at each tick, until it has grown out of the linear range."""
    sources = ["qpos", "qvel"] if name == "direct" else ["qpos"]
    sensors = [Sensor(source, delay=0.002 * lag) for source in sources]
    env = gym.make(
        "holdstep/CartPole-v0",
        sensors=sensors,
        estimator=ESTIMATORS[name],
        randomize={"mass": CONFIG.mass_factor},
        episode_seconds=1e3,
    )
    obs = env.reset(seed=0, options={"qpos": [0, START], "qvel": [0, 0]})[0]
    angles = [START]
    while len(angles) <= seconds / DT and abs(angles[-1]) < 0.1:
        obs, *_, info = env.step(GAIN @ obs / 20)
        angles.append(info["qpos"][1])
    return np.array(angles)


def decays(name: str, lag: int) -> bool:
    quarters = [abs(part).max() for part in np.array_split(simulate(name, lag, CONFIG.seconds), 4)]
    return quarters[3] < max(quarters[2], 1e-12)


def main() -> None:
    pole = gym.make("holdstep/CartPole-v0").unwrapped.model.body("pole")
    moment = pole.mass[0] * pole.ipos[2]
    inertia = pole.inertia.max() + moment * pole.ipos[2] - moment**2 / (1 + pole.mass[0])
    rate = np.log(abs(np.linalg.eigvals(substep(1, 500)[0])).max()) * 500
    STUDY.table(
        "Limiting case: the open loop's growth rate (1/s)",
        ["closed form, undamped", "from linearize"],
        [[np.sqrt(9.81 * moment / inertia), rate]],
    )

    loops = {name: Loop(name) for name in ESTIMATORS}
    rows = [
        [
            name,
            loop.margin(),
            largest(lambda lag, name=name: decays(name, lag), 0.002),
            Loop(name, 1).margin(),
            Loop(name, physics_hz=2000).margin(),
        ]
        for name, loop in loops.items()
    ]
    STUDY.table(
        "Delay margins (ms)",
        [
            "estimator",
            "predicted",
            "measured",
            "model: predicted for exact masses",
            "discretisation: predicted at 2 kHz",
        ],
        rows,
    )

    tail = simulate("finite_difference", 42, 30)
    peaks = [abs(part).max() for part in (tail[-100:], tail[-200:-100])]
    growth = [np.log(loops["finite_difference"].radius(42)) / DT, np.log(peaks[0] / peaks[1]) / 2]
    STUDY.table(
        "Implementation: growth rate (1/s) of finite_difference at 84 ms",
        ["largest eigenvalue", "simulated"],
        [growth],
    )

    def survivors(delay: float) -> list[float]:
        sensors = [Sensor("qpos", delay=delay, noise=CONFIG.noise)]
        reports = [
            holdstep.evaluate(
                lambda obs: obs @ GAIN.T / 20, "CartPole", 32, sensors=sensors, estimator=estimator
            )
            for estimator in (Kalman(learns=False), Kalman())
        ]
        balanced = (100 * np.mean(report.lengths == 500) for report in reports)
        return [1000 * delay, np.exp(rate * delay), *balanced]

    STUDY.table(
        "Failure: kalman with noise, on the exact model",
        ["delay (ms)", "growth over the delay", "% that balance", "and with learning"],
        map(survivors, CONFIG.noisy_delays),
    )

    axes = STUDY.figure.add_subplot(
        xlabel="sensor delay (ms)",
        ylabel="largest eigenvalue of the loop",
        xscale="log",
        ylim=(0.96, 1.04),
    )
    lags = np.unique(np.geomspace(5, 500 * CONFIG.longest_delay, 60).astype(int))
    for (name, loop), row in zip(loops.items(), rows, strict=True):
        (line,) = axes.plot(2 * lags, [loop.radius(lag) for lag in lags], label=name)
        if not row[2].startswith("over"):
            axes.plot(float(row[2]), 1, "o", color=line.get_color())
    axes.set_title("lines: predicted; dots: measured margins", fontsize="medium")
    STUDY.write()


if __name__ == "__main__":
    main()
