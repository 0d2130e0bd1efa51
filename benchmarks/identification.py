"""`identify` on simulated and real robots. docs/identifying.md says what --data holds."""

import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import mujoco
import numpy as np
from mujoco import rollout

import holdstep
from benchmarks.common import run_sections, table
from benchmarks.estimation import arm_log
from benchmarks.hidden_robots import ROBOTS, hide, write_log
from holdstep.estimators import replay
from holdstep.identification.findings import Identification
from holdstep.logs.files import read_log
from holdstep.logs.log import Log

FITTED = ("chirp_sweep", "prbs_excitation", "step_response")
HELD_OUT = ("multisine", "pick_place")


def hidden(args: Namespace) -> None:
    """20 s at 100 Hz with 2 mrad of noise: the worst error over the seeds, and the intervals"""

    def row(name: str) -> list[str]:
        errors = []
        covered = []
        seconds = []
        for seed in range(args.seeds):
            rng = np.random.default_rng(seed)
            spec = ROBOTS[name]()
            robot = hide(spec, rng)
            with tempfile.TemporaryDirectory() as folder:
                log = write_log(Path(folder, "log.csv"), robot, rng)
                began = time.perf_counter()
                found = holdstep.identify(log, spec)
                seconds.append(time.perf_counter() - began)
            model = robot.model
            truths = {
                "delay": [robot.delay],
                "gain": model.actuator_gainprm[:, 0],
                "damping": model.dof_damping,
                "friction": model.dof_frictionloss,
                "armature": model.dof_armature,
            }
            figures = {kind: [f for f in found.figures if f.kind == kind] for kind in truths}
            covered.append(
                [
                    np.mean([f.low <= t <= f.high for f, t in zip(figures[k], own, strict=True)])
                    for k, own in truths.items()
                ]
            )
            gains = np.array([f.value for f in figures["gain"]]) / truths["gain"]
            noise = np.array(found.streams[1].noise) / 0.002
            errors.append(
                [found.delay.value - robot.delay, abs(noise - 1).max(), abs(gains - 1).max()]
            )
        delay, noise, gain = np.abs(errors).max(axis=0)
        shares = ", ".join(f"{share:.0%}" for share in np.mean(covered, axis=0))
        return [
            name,
            f"{1000 * delay:.2f}",
            f"{noise:.1%}",
            f"{gain:.1%}",
            shares,
            f"{np.median(seconds):.1f}",
        ]

    held = "intervals that hold the delay, gain, damping, friction, armature"
    table(
        ["robot", "delay (ms)", "noise", "gain", held, "seconds"], map(row, args.robots or ROBOTS)
    )


def open_loop_error(model: mujoco.MjModel, delay: float, log: Log, seconds: float = 40) -> float:
    """Each joint's RMS error in mrad, averaged, with plain MuJoCo run from the log's first row."""
    stamps = log.time - log.time[0]
    qpos = log.readings["qpos"]
    steps = np.arange(0, min(seconds, stamps[-1]), model.opt.timestep)
    rows = np.searchsorted(stamps, steps + model.opt.timestep / 2 - delay, side="right") - 1
    start = np.r_[0, qpos[0], np.zeros(model.nv)]
    states = rollout.rollout(model, mujoco.MjData(model), start, log.actions[rows.clip(0)])[0][0]
    scored = stamps <= steps[-1]
    simulated = [np.interp(stamps[scored], states[:, 0], q) for q in states[:, 1 : 1 + model.nq].T]
    return 1000 * float(np.sqrt(np.mean((simulated - qpos[scored].T) ** 2, axis=1)).mean())


def _delay(found: Identification) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*(1000 * t for t in found.delay[4:7]))


def so101(args: Namespace) -> None:
    """a real SO-101, fitted on three motions: open-loop error over 40 s of two others, in mrad"""
    root = args.data / "so101"
    model = mujoco.MjModel.from_xml_path(str(root / "model.xml"))
    tests = [read_log(root / name, model) for name in HELD_OUT]

    def scored(name: str, model: mujoco.MjModel, delay: float, *more: str) -> list[str]:
        errors = [open_loop_error(model, delay, log) for log in tests]
        return [name, *(f"{e:.1f}" for e in (*errors, np.mean(errors))), *more]

    def rows(folder: Path) -> Iterator[list[str]]:
        yield scored("the MJCF as it is", model, 0, "", "")
        for name in FITTED:
            (folder / name).mkdir()
            for file in (root / name).iterdir():
                (folder / name / file.name).write_text(
                    "\n".join(file.read_text().splitlines()[:1001])
                )
        whole = [root / name for name in FITTED]
        for label, logs in (
            ("20 s of each", folder),
            ("the same again", folder),
            ("all 360 s", whole),
        ):
            began = time.perf_counter()
            found = holdstep.identify(logs, root / "model.xml")
            took = f"{time.perf_counter() - began:.1f}"
            yield scored(
                f"identify, {label}", found.spec.compile(), found.delay.value, _delay(found), took
            )
        for optimizer in filter(None, args.optimizers):
            from benchmarks.sysid_peer import fit_with_sysid

            began = time.perf_counter()
            fitted, delay = fit_with_sysid(
                root / "model.xml", [read_log(folder / n, model) for n in FITTED], optimizer
            )
            took = f"{time.perf_counter() - began:.1f}"
            yield scored(
                f"mujoco.sysid ({optimizer}), 20 s of each",
                fitted,
                delay,
                f"{1000 * delay:.1f}",
                took,
            )

    with tempfile.TemporaryDirectory() as folder:
        table(["model", *HELD_OUT, "mean", "delay (ms)", "seconds"], rows(Path(folder)))


def xl330(args: Namespace) -> None:
    """a real XL330, in mrad: on the stretches that it holds out, and open loop on a whole motion"""
    root = args.data / "xl330"
    guess = mujoco.MjModel.from_xml_path(str(root / "model.xml"))

    def rows() -> Iterator[list[str]]:
        for gain in ("200", "800"):
            files = sorted(root.glob(f"gain{gain}_*.csv"))
            found = holdstep.identify(files, root / "model.xml")
            before, after = (1000 * error for error in found.held_out[0][2:4])
            yield [
                gain,
                "its own stretches",
                _delay(found),
                f"{before:.0f}",
                f"{after:.0f}",
                f"{after / before:.2f}",
            ]
            for file in files:
                found = holdstep.identify([f for f in files if f != file], root / "model.xml")
                log = read_log(file, guess)
                before = open_loop_error(guess, 0, log)
                after = open_loop_error(found.spec.compile(), found.delay.value, log)
                name = file.stem.partition("_")[2]
                yield [
                    gain,
                    name,
                    _delay(found),
                    f"{before:.0f}",
                    f"{after:.0f}",
                    f"{after / before:.2f}",
                ]

    table(["servo gain", "held out", "delay (ms)", "the guess", "identified", "ratio"], rows())


def pendulum(args: Namespace) -> None:
    """a real double pendulum, identified on one log: ekf's mrad on the other, 50 ms late"""
    root = args.data / "double_pendulum"
    files = sorted(root.glob("trajectory_*.csv"))

    def error(model: mujoco.MjModel, file: Path, delay: float = 0) -> float:
        now, angles, torques = arm_log(file, model)
        late = {"sensor_delay": 0.05, "action_delay": delay}
        qpos = replay("ekf", model, now, {"qpos": angles}, torques, **late).qpos
        return 1000 * float(np.sqrt(np.mean((qpos - angles)[10:] ** 2)))

    def rows() -> Iterator[list[str]]:
        for fitted, tested in (files, files[::-1]):
            found = holdstep.identify(fitted, root / "model.xml")
            before = error(mujoco.MjModel.from_xml_path(str(root / "model.xml")), tested)
            after = error(found.spec.compile(), tested, found.delay.value)
            yield [
                fitted.stem,
                tested.stem,
                _delay(found),
                f"{before:.1f}",
                f"{after:.1f}",
                f"{after / before:.2f}",
            ]

    table(["fitted on", "tested on", "delay (ms)", "before", "after", "ratio"], rows())


if __name__ == "__main__":
    run_sections(
        __doc__,
        [hidden, so101, xl330, pendulum],
        data=Path("data"),
        seeds=20,
        robots=[],
        optimizers=["mujoco"],
    )
