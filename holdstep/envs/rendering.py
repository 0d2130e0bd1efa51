"""Pictures of the true pose, with a ghost of the estimated one."""

import atexit
import copy
import os
import sys
import time
import weakref
from collections.abc import Callable

import mujoco
import numpy as np

from holdstep.loop.blueprint import Blueprint
from holdstep.physics.engine import set_integration_state

GHOST = (1.0, 0.25, 0.6, 0.4)  # rgba
MARKER = (0.1, 0.8, 0.3, 0.6)


# The graphics of viewers that were dropped without `close`. Freeing one makes its context current,
# and the garbage collector may run in the middle of another's picture, so they wait here.
_dropped: list[tuple[mujoco.GLContext, mujoco.MjrContext]] = []


def _free_dropped() -> None:
    while _dropped:
        gl, context = _dropped.pop()
        gl.make_current()  # else MuJoCo deletes the buffers of whichever context is current
        context.free()
        gl.free()


def _close_at_exit(drop: Callable[[], object]) -> None:
    drop()
    _free_dropped()


class Viewer:
    """Draws off screen. On Linux with no display it uses EGL, unless MUJOCO_GL says otherwise."""

    def __init__(self, blueprint: Blueprint) -> None:
        config = blueprint.config
        self.task = blueprint.task
        self._dt = blueprint.clock.dt
        model = self.model = copy.copy(blueprint.model)
        model.vis.global_.offwidth = config.width
        model.vis.global_.offheight = config.height
        self._viewport = mujoco.MjrRect(0, 0, config.width, config.height)
        self._data = mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, 10_000)
        self._camera = _camera(blueprint)
        _free_dropped()
        self._gl = _gl_context(config.width, config.height)
        self._gl.make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._shown_at: float | None = None
        self._drop = weakref.finalize(self, _dropped.append, (self._gl, self._context))
        # Registered after EGL's own handler, so that it runs before the display is gone.
        atexit.register(_close_at_exit, self._drop)

    def draw(self, sim: np.ndarray, estimated: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """A (height, width, 3) picture of one row of a `sim`."""
        model = self.model
        data = self._data
        scene = self._scene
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
        self._gl.make_current()
        pixels = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        mujoco.mjr_render(self._viewport, scene, self._context)
        mujoco.mjr_readPixels(pixels, None, self._viewport, self._context)
        return pixels[::-1].copy()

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
        self._drop()
        _free_dropped()
        if self._shown_at is not None:
            sys.modules["pygame"].display.quit()


def _gl_context(width: int, height: int) -> mujoco.GLContext:
    chosen = any(os.environ.get(name) for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"))
    if chosen or sys.platform != "linux":
        return mujoco.GLContext(width, height)
    try:
        from mujoco.egl import GLContext

        return GLContext(width, height)
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"Rendering with no display needs EGL, such as Debian's libegl1: {error}"
        ) from None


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
