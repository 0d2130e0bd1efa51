"""Legged robots under MuJoCo Playground's policies: on other ground, and hung from a gantry."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

import holdstep
from examples.biped import Joystick
from holdstep import Sensor, View
from holdstep.deploy.onnx_policy import OnnxPolicy
from holdstep.physics import rotations
from holdstep.tasks.go1_joystick import Go1Joystick
from holdstep.tasks.joystick import DOWN

DISTURBED = {"mass": (0.95, 1.05), "pushes": (20, 40)}
WEAK = DISTURBED | {"gains": 0.85}
HUNG = 100  # ticks
ROUGHNESS = {"Go1": 0.04, "G1": 0.02}  # m, from the lowest to the highest


class T1(Joystick):
    """It keeps its command."""

    def next_goal(self, after: View, goal: np.ndarray, rng: holdstep.Rng) -> np.ndarray:
        return goal


class G1(T1):
    def to_ctrl(self, action: np.ndarray) -> np.ndarray:
        return self.neutral_ctrl + 0.5 * action

    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.full(self.model.nu, -4.0), np.full(self.model.nu, 4.0)

    def observe(self, view: View, goal: np.ndarray, last_action: np.ndarray) -> np.ndarray:
        quat = view.qpos[:, 3:7]
        lever = rotations.cross(view.qvel[:, 3:6], self.model.site("imu_in_pelvis").pos)
        base = [rotations.unrotate(quat, view.qvel[:, :3]) + lever, view.qvel[:, 3:6]]
        base += [rotations.unrotate(quat, DOWN), goal]
        joints = [(view.qpos - self.nominal_qpos)[:, 7:], view.qvel[:, 6:]]
        clock = [view.xp.cos(view.memory.phase), view.xp.sin(view.memory.phase)]
        return view.xp.concatenate([*base, *joints, last_action, *clock], axis=1)

    def terminated(self, after: View) -> np.ndarray:
        return rotations.unrotate(after.qpos[:, 3:7], DOWN)[:, 2] > -0.5


T1_ID = "benchmarks/T1-v0"
holdstep.register(T1_ID, T1)
holdstep.register("benchmarks/G1-v0", G1)


class Walk(NamedTuple):
    upright: float  # the share of the episodes
    velocity_error: float  # m/s, RMS over those
    tilt_error: float  # degrees, RMS


def model_of(data: Path, robot: str, ground: str) -> mujoco.MjSpec:
    go1 = Go1Joystick().locate(Go1Joystick.mjcf)
    spec = mujoco.MjSpec.from_file(
        str(go1 if robot == "Go1" else data / "bipeds" / f"{robot.lower()}.xml")
    )
    floor = spec.geom("floor")
    if ground == "slope":
        floor.quat = rotations.exp(np, np.radians([0, -5.0, 0]))
        floor.pos = 0, 0, -0.015
    if ground == "rough":  # bumps 20 cm apart
        heights = np.random.default_rng(0).random((121, 121))
        heights[58:63, 58:63] = 0.5
        height = ROUGHNESS[robot]
        spec.add_hfield(
            name="rough", size=(12, 12, height, 0.5), nrow=121, ncol=121, userdata=heights.ravel()
        )
        floor.type = mujoco.mjtGeom.mjGEOM_HFIELD
        floor.hfieldname = "rough"
        floor.pos = 0, 0, -height / 2
    return spec


def walk(
    data: Path,
    robot: str,
    episodes: int,
    estimator: Any = "leg_odometry",
    ground: str = "flat",
    **keywords: Any,
) -> Walk:
    """10 s at 0.8 m/s for Go1, and at 0.5 for the bipeds, with encoders and a biased IMU."""
    spec = model_of(data, robot, ground)
    suffix = "_pelvis" * (robot == "G1")
    fused = getattr(estimator, "position_gain", None) != 0  # an observer takes no accelerometer
    sensors = [
        Sensor("qpos", range(1, len(spec.joints)), noise=0.001),
        Sensor(f"gyro{suffix}", rate_hz=250, noise=0.005, bias=0.02),
        Sensor(f"accelerometer{suffix}", rate_hz=250, noise=0.05, bias=0.1, fused=fused),
    ]
    env_id = "Go1Joystick" if robot == "Go1" else f"benchmarks/{robot}-v0"
    keywords = {"sensors": sensors, "estimator": estimator, "episode_seconds": 20} | keywords
    if ground == "gantry":
        gantry = {"type": mujoco.mjtEq.mjEQ_WELD, "objtype": mujoco.mjtObj.mjOBJ_BODY}
        keywords["assume"] = {"model": copy.copy(spec.compile())}
        spec.add_equality(name1=spec.bodies[1].name, **gantry).data[:11] = [0] * 10 + [1]
        spec.bodies[1].pos[2] += 0.04
    envs = holdstep.make(env_id, episodes, model=spec, compiled=True, **keywords)
    start = {"command": (0.8 if robot == "Go1" else 0.5, 0, 0)}
    if ground == "gantry":
        start["qpos"] = np.r_[spec.bodies[1].pos, envs.init_qpos[3:]]  # type: ignore[assignment]
    obs, _ = envs.reset(seed=0, options=start)
    if ground == "gantry":
        obs = _hang(envs)
    policy = OnnxPolicy(data / "policies" / f"{robot.lower()}.onnx")
    up = np.ones(episodes, bool)
    rows = []
    for _ in range(500):
        obs, _, terminated, _, info = envs.step(policy(obs))
        up &= ~terminated
        if not up.any():
            return Walk(0, np.nan, np.nan)
        estimate = envs.estimate
        seen, true = (
            np.c_[
                rotations.unrotate(qpos[:, 3:7], qvel[:, :3]),
                rotations.unrotate(qpos[:, 3:7], DOWN),
            ]
            for qpos, qvel in (estimate[:2], (info["qpos"], info["qvel"]))
        )
        squares = ((seen - true) ** 2).reshape(-1, 2, 3).sum(axis=2)
        rows.append(squares)
    velocity, tilt = np.mean(rows[50:], axis=0)[up].mean(axis=0)
    return Walk(up.mean(), velocity**0.5, np.degrees(tilt**0.5))


def _hang(envs: Any) -> np.ndarray:
    """Hold the nominal pose for 2 s, and then open the weld."""
    for _ in range(HUNG):
        obs = envs.step(np.zeros(envs.action_space.shape))[0]
    sim = envs.session.state.sim.copy()
    sim[:, envs.session.tick.engine.columns("EQ_ACTIVE")] = 0
    envs.session.move(dict(enumerate(sim)))
    return obs
