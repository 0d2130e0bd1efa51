"""The cameras' pictures. Each is drawn once, when its pose has been delivered."""

import functools
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from holdstep.envs.canvas import Canvas
from holdstep.physics.arrays import Array
from holdstep.signals.camera import Camera

STATE = "state"  # the key of the task's own observation, if that is no Dict
_PLACING = (
    mujoco.mj_kinematics,
    mujoco.mj_comPos,
    mujoco.mj_camlight,
    mujoco.mj_flex,
    mujoco.mj_tendon,
)


class Pictures:
    """Of one camera, for the envs of a batch."""

    def __init__(self, model: mujoco.MjModel, camera: Camera) -> None:
        self._model = model
        self._camera = camera
        self.key = str(camera.timing.name)
        size = camera.height, camera.width
        self.space = (
            gym.spaces.Box(0, np.inf, (*size, 1), np.float32)
            if camera.depth
            else gym.spaces.Box(0, 255, (*size, 3), np.uint8)
        )
        self._view = mujoco.MjvCamera()
        self._view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._view.fixedcamid = model.camera(camera.name).id
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = 0
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self._held: dict[bytes, np.ndarray] = {}  # by pose

    @functools.cached_property
    def _canvas(self) -> Canvas:
        camera = self._camera
        return Canvas(self._model, camera.width, camera.height, smooth=not camera.depth)

    def of(self, poses: Array, rows: int | slice | Array) -> np.ndarray:
        """The pictures of `poses[rows]`. Those of all `poses` are kept for the next call."""
        keys = [pose.tobytes() for pose in poses[rows].reshape(-1, poses.shape[1])]
        if len(self._held) > 2 * len(poses):
            current = {pose.tobytes() for pose in poses}
            self._held = {key: picture for key, picture in self._held.items() if key in current}
        for key in keys:
            if key not in self._held:
                self._held[key] = self._drawn(np.frombuffer(key))
        pictures = np.array([self._held[key] for key in keys], self.space.dtype)
        return pictures.reshape(*poses[rows].shape[:-1], *self.space.shape)

    def _drawn(self, pose: Array) -> np.ndarray:
        canvas = self._canvas
        model = canvas.model
        data = canvas.data
        data.qpos[:], data.mocap_pos.flat, data.mocap_quat.flat = np.split(
            pose, [model.nq, model.nq + 3 * model.nmocap]
        )
        for place in _PLACING:
            place(model, data)
        shown = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, data, self._options, None, self._view, shown, canvas.scene)
        return canvas.depth() if self._camera.depth else canvas.colour()

    def close(self) -> None:
        if canvas := vars(self).pop("_canvas", None):
            canvas.close()


def as_parts(own: Any) -> dict[str, Any]:
    """The task's own observation, or its space, as the parts that pictures are added to."""
    return dict(own.items()) if isinstance(own, dict | gym.spaces.Dict) else {STATE: own}
