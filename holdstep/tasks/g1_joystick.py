"""G1Joystick: the Unitree G1 humanoid follows a commanded velocity."""

from dataclasses import dataclass

import numpy as np

from holdstep.physics.arrays import Array
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.base import Entry
from holdstep.tasks.joystick import Joystick
from holdstep.tasks.view import View

GAIT_HZ = 1.5
SWING_HEIGHT = 0.08  # m


@dataclass(kw_only=True)
class G1Joystick(Joystick):
    """An action moves the 29 servos' targets from home, by 0.5 rad for each unit.

    Reward: named terms for the commanded velocity and for stepping to a 1.5 Hz clock, less costs
    of tilt, slip and effort. It ends on a fall. Success: upright, and within 0.25 m/s of the
    command.
    """

    command_seconds: float = 5.0
    reward_terms: bool = True

    mjcf = "g1_joystick.xml"
    camera = {
        "trackbodyid": 1,
        "distance": 2.4,
        "elevation": -12.0,
        "azimuth": 130.0,
        "lookat": (0, 0, 0.65),
    }
    fastest = (0.7, 0.3, 0.6)
    feet = ("left_foot", "right_foot")
    lowest = 0.45
    weights = {
        "tracking_lin_vel": 1.5,
        "tracking_ang_vel": 0.75,
        "feet_phase": 1.5,
        "ang_vel_xy": -0.03,
        "orientation": -3.0,
        "pose": -0.15,
        "dof_pos_limits": -1.0,
        "torques": -1e-5,
        "action_rate": -0.01,
        "feet_air_time": 2.0,
        "feet_slip": -0.2,
        "alive": 0.5,
    }

    def phases(self, view: View) -> Array:
        """(n, 2): of the left foot and the right. A foot swings about its phase's zero."""
        return 2 * np.pi * GAIT_HZ * view.time[:, None] + np.array([0, np.pi])

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        xp = view.xp
        base, joints = self.base_and_joints(view)
        clock = [xp.cos(self.phases(view)), xp.sin(self.phases(view))]
        return xp.concatenate([*base, goal, *joints, last_action, *clock, *self.scan(view)], axis=1)

    def terms(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        xp = after.xp
        wanted = SWING_HEIGHT * xp.maximum(xp.cos(self.phases(after)), 0)
        error = squares(after.once(self.foot_heights) - wanted)
        return super().terms(before, after, action, goal) | {"feet_phase": xp.exp(-error / 0.003)}

    def labels(self) -> list[Entry]:
        return [
            *self.labels_of_base(),
            Entry("command: vx, vy, yaw rate", "m/s, rad/s", "imu", 3),
            Entry("joint angles minus home", "rad", "joint", 29),
            Entry("cosines and sines of the feet's phases", "", "", 4),
            *self.labels_of_scan(),
        ]
