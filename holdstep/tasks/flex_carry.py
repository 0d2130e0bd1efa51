"""FlexCarry: carry a soft beam so that its free end settles on a target. It runs on `cpu`."""

import mujoco
import numpy as np

from holdstep.physics.arrays import Array
from holdstep.signals import parts
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.base import BUS_DELAY, COMMAND_LINK, Entry, NormalisedTask
from holdstep.tasks.view import View


class FlexCarry(NormalisedTask):
    """Actions are targets for the gantry's two servos.

    Reward: up to 1, falling with the distance and the speed of the beam's end. It never
    terminates. Success: within 3 cm, below 0.2 m/s.
    """

    mjcf = "flex_carry.xml"
    control_hz = 25.0
    episode_seconds = 3.0
    camera = {"distance": 1.3, "elevation": -10.0, "azimuth": 70.0, "lookat": (0.2, 0, 0.55)}

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        # The last vertex slides along x, y and z in the gripper's frame.
        self._end_at_rest = (model.body("gripper").pos + model.body_pos[-1])[::2]

    def reset(self, rng: Rng) -> tuple[Array, Array, Array]:
        qpos, qvel, _ = super().reset(rng)
        gantry = np.arange(self.model.nq) < 2
        goal = self._end_at_rest + rng.uniform((-0.3, -0.3), (0.3, 0.15), 2)
        return qpos + gantry * rng.uniform(-0.05, 0.05, self.model.nq), qvel, goal

    def end(self, view: View) -> Array:
        return self._end_at_rest + view.qpos[:, :2] + view.qpos[:, -3::2]

    def end_velocity(self, view: View) -> Array:
        return view.qvel[:, :2] + view.qvel[:, -3::2]

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        gantry = [view.qpos[:, :2], view.qvel[:, :2]]
        return view.xp.concatenate(
            [*gantry, goal - self.end(view), self.end_velocity(view)], axis=1
        )

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        near = after.xp.exp(-8 * after.xp.sqrt(squares(goal - self.end(after))))
        return near - 0.02 * squares(self.end_velocity(after))

    def success(self, after: View, goal: Array) -> Array:
        return (squares(goal - self.end(after)) < 0.03**2) & (
            squares(self.end_velocity(after)) < 0.2**2
        )

    def marker(self, goal: np.ndarray) -> np.ndarray:
        return np.array([goal[0], 0, goal[1]])

    def labels(self) -> list[Entry]:
        return [
            Entry("target minus beam end, x and z", "m", "world", 2),
            Entry("velocity of beam end, x and z", "m/s", "world", 2),
        ]

    def realistic(self) -> Profile:
        encoders = parts.encoder(
            joints=["across", "up"], travel_per_turn=0.08, name="encoders", delay=BUS_DELAY
        )
        marker = parts.motion_capture(range(self.model.njnt - 3, self.model.njnt))
        return Profile((encoders, marker), COMMAND_LINK, "observer")
