"""What `leg_odometry` finds in a model and its sensors."""

from typing import Any

import numpy as np

from holdstep.estimators.base import Setup
from holdstep.estimators.coasting import Coasting
from holdstep.estimators.feet import Feet
from holdstep.estimators.strapdown import Strapdown

FORCE_BIAS = 0.05  # m/s², at the least
SCALE_ERROR = 0.002  # of the gyro, at the least. It counts as noise, as if it changed each second.


class Legs:
    def __init__(self, setup: Setup, names: tuple[str, ...] | None) -> None:
        model = setup.model
        stated = [float(np.max(gyro.sensor.scale_error)) for gyro in setup.of_kind("gyro")]
        self.imu = imu = Strapdown(setup, "leg_odometry", max([SCALE_ERROR, *stated]))
        joints = setup.of_kind("qpos", "qvel")
        self.encoders = tuple(c for c in joints if (model.dof_bodyid[c.dofs] != imu.body).any())
        if not (imu.is_free and any(c.kind == "qpos" for c in self.encoders)):
            raise ValueError(
                "leg_odometry needs a base with a free joint, and encoders ('qpos' sensors)."
            )
        self.feet = feet = Feet(setup, imu.body, names)
        self.has_dynamics = bool(setup.has_commands and model.nu and feet.has_ground)
        self.plant: Any = Coasting(setup)
        if self.has_dynamics:
            self.plant = setup.needs_dynamics("leg_odometry").engine.variant(feet.level_model())
        self.force_bias = max(FORCE_BIAS, float(np.max(imu.accelerometer.sensor.bias)))
        # The deviation of a foot's angle that follows from the encoders' stated bias.
        self.offsets = 2 * max(
            float(np.max(c.sensor.bias)) for c in self.encoders if c.kind == "qpos"
        )
        self.weight = model.body_subtreemass[imu.body] * float(np.linalg.norm(imu.gravity))
        self.moves = np.array([feet.under(body) for body in model.dof_bodyid])  # (nv, points)
        # Sensors of the base's orientation, or of its whole pose.
        self.poses = tuple(c for c in setup.of_joints("qpos") if imu.quat.start in c.columns)
        carries = {
            channel: feet.under(body)
            for channel in setup.of_kind("touch", "force")
            if (body := model.body_weldid[model.site_bodyid[channel.target]]) != imu.body
        }
        self.loads = tuple(channel for channel, points in carries.items() if points.any())
        self.loaded = np.array([carries[channel] for channel in self.loads])  # (loads, points)
        self.channels = (*self.encoders, imu.gyro, imu.accelerometer, *self.poses, *self.loads)
