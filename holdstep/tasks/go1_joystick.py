"""Go1Joystick: the Unitree Go1 follows a commanded velocity."""

from dataclasses import dataclass

from holdstep.physics.arrays import Array
from holdstep.tasks.base import Entry
from holdstep.tasks.joystick import Joystick
from holdstep.tasks.view import View


@dataclass(kw_only=True)
class Go1Joystick(Joystick):
    """An action moves the servos' targets up to 0.5 rad from home. Legs are FR, FL, RR, RL.

    Reward: up to 1 for the commanded velocity and 0.5 for the yaw rate, less costs of tilt,
    bounce and effort. It ends on a fall. Success: upright, and within 0.25 m/s of the command.
    """

    mjcf = "go1_joystick.xml"
    camera = {
        "trackbodyid": 1,
        "distance": 1.2,
        "elevation": -20.0,
        "azimuth": 130.0,
        "lookat": (0, 0, 0.2),
    }
    fastest = (1.0, 0.5, 1.0)
    feet = ("FR_foot", "FL_foot", "RR_foot", "RL_foot")
    lowest = 0.12
    weights = {
        "tracking_lin_vel": 1.0,
        "tracking_ang_vel": 0.5,
        "lin_vel_z": -0.5,
        "ang_vel_xy": -0.02,
        "orientation": -2.0,
        "pose": -0.1,
        "dof_pos_limits": -1.0,
        "torques": -1e-4,
        "action_rate": -0.01,
        "feet_air_time": 2.0,
        "feet_slip": -0.05,
        "alive": 0.2,
    }

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        base, joints = self.base_and_joints(view)
        return view.xp.concatenate([*base, *joints, last_action, goal, *self.scan(view)], axis=1)

    def labels(self) -> list[Entry]:
        return [
            *self.labels_of_base(),
            Entry("joint angles minus home", "rad", "joint", 12),
            Entry("command: vx, vy, yaw rate", "m/s, rad/s", "imu", 3),
            *self.labels_of_scan(),
        ]
