"""Pictures of the true pose, with a ghost of the estimated one."""

import os
import sys
import time

import mujoco
import numpy as np

from holdstep.envs.canvas import Canvas
from holdstep.loop.blueprint import Blueprint
from holdstep.physics.engine import set_integration_state

GHOST = (1.0, 0.25, 0.6, 0.4)  # rgba
MARKER = (0.1, 0.8, 0.3, 0.6)


class Viewer:
    def __init__(self, blueprint: Blueprint) -> None:
        self.task = blueprint.task
        self._dt = blueprint.clock.dt
        self._canvas = Canvas(blueprint.model, blueprint.config.width, blueprint.config.height)
        self.model = self._canvas.model
        self._camera = _camera(blueprint)
        self._shown_at: float | None = None

    def draw(self, sim: np.ndarray, estimated: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """A (height, width, 3) picture of one row of a `sim`."""
        model = self.model
        data = self._canvas.data
        scene = self._canvas.scene
        options = mujoco.MjvOption()
        set_integration_state(model, data, sim)
        mujoco.mj_fwdPosition(model, data)
        if self._camera.trackbodyid > 0:  # a free camera, since a tracking one lags behind
            self._camera.lookat[:2] = data.subtree_com[self._camera.trackbodyid, :2]
        mujoco.mjv_updateScene(
            model, data, options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        if not np.array_equal(data.qpos, estimated):
            solid = scene.ngeom
            data.qpos = estimated
            mujoco.mj_fwdPosition(model, data)
            options.flags[mujoco.mjtVisFlag.mjVIS_FLEXSKIN] = False
            mujoco.mjv_addGeoms(
                model, data, options, mujoco.MjvPerturb(), mujoco.mjtCatBit.mjCAT_DYNAMIC, scene
            )
            for geom in scene.geoms[solid : scene.ngeom]:
                geom.rgba = GHOST
                geom.matid = -1
                geom.transparent = True
        if (marker := self.task.marker(goal)) is not None:
            size = np.full(3, 0.02 * model.stat.extent)
            mujoco.mjv_initGeom(
                scene.geoms[scene.ngeom],
                mujoco.mjtGeom.mjGEOM_SPHERE,
                size,
                marker,
                np.eye(3).ravel(),
                np.array(MARKER, np.float32),
            )
            scene.ngeom += 1
        return self._canvas.colour().copy()

    def show(self, frame: np.ndarray) -> None:
        """Put `frame` in a window, no faster than real time."""
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        window = pygame.display.get_surface()  # there is one, which another env may have closed
        if window is None or window.get_size() != frame.shape[1::-1]:
            pygame.display.init()
            pygame.display.set_caption("holdstep")
            window = pygame.display.set_mode(frame.shape[1::-1])
        if self._shown_at is not None:
            time.sleep(max(0, self._shown_at + self._dt - time.monotonic()))
        self._shown_at = time.monotonic()
        pygame.event.pump()
        pygame.surfarray.blit_array(window, frame.swapaxes(0, 1))
        pygame.display.flip()

    def close(self) -> None:
        self._canvas.close()
        if self._shown_at is not None:
            sys.modules["pygame"].display.quit()


def _camera(blueprint: Blueprint) -> mujoco.MjvCamera:
    config = blueprint.config
    model = blueprint.model
    camera = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, camera)
    fixed = config.camera_id if config.camera_name is None else config.camera_name
    if fixed is not None and fixed != -1:
        camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        camera.fixedcamid = model.camera(fixed).id
    for name, value in blueprint.task.camera.items():
        setattr(camera, name, value)
    return camera
