"""A graphics context to draw a model in, with no window."""

import atexit
import copy
import importlib.util
import os
import sys
import weakref
from collections.abc import Callable

import mujoco
import numpy as np

# The graphics of canvases that were dropped without `close`. Freeing one makes its context current,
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


class Canvas:
    """On Linux with no display it uses EGL, unless MUJOCO_GL says otherwise."""

    def __init__(self, model: mujoco.MjModel, width: int, height: int, smooth: bool = True) -> None:
        """`smooth` blends the pixels along edges, as far as the model asks for that."""
        model = self.model = copy.copy(model)
        model.vis.global_.offwidth = width
        model.vis.global_.offheight = height
        model.vis.quality.offsamples *= smooth
        self.data = mujoco.MjData(model)
        self.scene = mujoco.MjvScene(model, 10_000)
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        _free_dropped()
        self._gl = _gl_context(width, height)
        self._gl.make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._drop = weakref.finalize(self, _dropped.append, (self._gl, self._context))
        # Registered after EGL's own handler, so that it runs before the display is gone.
        atexit.register(_close_at_exit, self._drop)

    def _render(self, colour: np.ndarray | None, depth: np.ndarray | None) -> None:
        self._gl.make_current()
        mujoco.mjr_render(self._viewport, self.scene, self._context)
        mujoco.mjr_readPixels(colour, depth, self._viewport, self._context)

    def colour(self) -> np.ndarray:
        """`scene` as (height, width, 3) uint8."""
        pixels = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        self._render(pixels, None)
        return pixels[::-1]

    def depth(self) -> np.ndarray:
        """`scene` as (height, width, 1) metres along the camera's axis."""
        closeness = np.empty((self._viewport.height, self._viewport.width), np.float32)
        self._render(None, closeness)
        camera = self.scene.camera[0]
        near, far = camera.frustum_near, camera.frustum_far
        share = closeness[::-1, :, None].astype(float)
        if camera.orthographic:
            return (far - share * (far - near)).astype(np.float32)
        return (1 / (1 / far + share * (1 / near - 1 / far))).astype(np.float32)

    def close(self) -> None:
        self._drop()
        _free_dropped()


def _gl_context(width: int, height: int) -> mujoco.GLContext:
    if importlib.util.find_spec("triton"):
        # torch's optimisers load it. After Mesa, whose LLVM it would bind to, that crashes Python.
        importlib.import_module("triton")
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
