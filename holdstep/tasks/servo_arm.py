"""ServoArm: reach a target while carrying an unknown payload."""

from dataclasses import dataclass

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics.arrays import Array
from holdstep.physics.model import compile_spec, read_spec
from holdstep.signals.random import Rng
from holdstep.tasks.arithmetic import planar_tip, squares
from holdstep.tasks.base import Entry, NormalisedTask
from holdstep.tasks.view import View

ACTUATORS = ("torque", "position", "filtered", "pid")
LENGTHS = np.array([0.5, 0.4])
TORQUES = (25.0, 10.0)
TRAVEL, SERVO_LAG = 2.0, 0.05  # rad either way; seconds


@dataclass(kw_only=True)
class ServoArm(NormalisedTask):
    """The hand carries 0 to 0.5 kg. Actions are torques, or targets of up to 2 rad for a servo:
    a PD one, the same behind a 50 ms filter, or MuJoCo's PID plugin. `links=1` leaves a bare rod.

    Reward: up to 1, falling with the hand's distance and with speed. It never terminates.
    Success: within 3 cm.
    """

    actuator: str = "position"
    kp: float = 40.0
    ki: float = 20.0
    kd: float = 4.0
    links: int = 2

    mjcf = "servo_arm.xml"
    control_hz = 50.0
    episode_seconds = 6.0
    payload_body = "hand"
    camera = {"distance": 2.0, "elevation": -10.0, "lookat": (0.3, 0, 0.7)}

    def load(self) -> mujoco.MjModel:
        checks.choose("actuator", self.actuator, ACTUATORS)
        gains = {name: checks.number(name, getattr(self, name)) for name in ("kp", "ki", "kd")}
        spec = read_spec(self.locate(self.mjcf))
        self.randomize = {"payload": (0.0, 0.5)}
        if checks.count("links", self.links, 1, 2) == 1:
            spec.delete(spec.body("forearm"))
            hand = spec.body("upper_arm").add_body(name="hand", pos=[0, 0, -LENGTHS[0]])
            hand.add_geom(type=mujoco.mjtGeom.mjGEOM_SPHERE, size=[0.02, 0, 0], mass=1e-9)
            self.randomize = {}
        for joint, torque in zip(spec.joints, TORQUES, strict=False):
            reach = torque if self.actuator == "torque" else TRAVEL
            motor = spec.add_actuator(
                name=joint.name,
                target=joint.name,
                trntype=mujoco.mjtTrn.mjTRN_JOINT,
                ctrlrange=[-reach, reach],
            )
            if self.actuator == "pid":
                spec.activate_plugin("mujoco.pid")
                plugin = spec.add_plugin(name=joint.name, plugin_name="mujoco.pid", active=True)
                plugin.config = {name: str(gain) for name, gain in gains.items()}
                motor.plugin = plugin
                motor.actdim = int(self.ki > 0)
            elif self.actuator != "torque":
                motor.set_to_position(
                    kp=self.kp, kv=self.kd, timeconst=SERVO_LAG * (self.actuator == "filtered")
                )
        return compile_spec(spec)

    def reset(self, rng: Rng) -> tuple[Array, Array, Array]:
        qpos = rng.uniform(-0.1, 0.1, self.links)
        qvel = rng.uniform(-0.1, 0.1, self.links)
        pose = rng.uniform((0.2, 0.2), (1.6, 1.4), 2)[:, : self.links]
        return qpos, qvel, planar_tip(rng.xp, LENGTHS[: self.links], pose)

    def hand(self, view: View) -> Array:
        return planar_tip(view.xp, LENGTHS[: self.links], view.qpos)

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        return view.xp.concatenate(
            [view.qpos, view.qvel, view.act, goal - view.once(self.hand), last_action], axis=1
        )

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        distance = after.xp.sqrt(squares(goal - after.once(self.hand)))
        return after.xp.exp(-5 * distance) - 0.005 * squares(after.qvel)

    def success(self, after: View, goal: Array) -> Array:
        return squares(goal - after.once(self.hand)) < 0.03**2

    def marker(self, goal: np.ndarray) -> np.ndarray:
        return np.array([goal[1], 0, 1 - goal[0]])

    def labels(self) -> list[Entry]:
        return [Entry("target minus hand, along -z and x", "m", "world", 2)]
