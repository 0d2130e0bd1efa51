"""Filming an episode."""

from pathlib import Path
from typing import Any

import numpy as np

from holdstep import checks
from holdstep.evaluation.episodes import Episodes

_FRAMES_PER_SECOND = 50


class Film:
    """A video in real time."""

    def __init__(self, path: Path, dt: float) -> None:
        checks.choose("video format", path.suffix.lower(), [".mp4", ".mov", ".mkv"])
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._every = max(1, round(1 / (_FRAMES_PER_SECOND * dt)))
        self._rate = 1 / (self._every * dt)
        self._ticks = 0
        self._writer: Any = None

    def tick(self, episodes: Episodes) -> None:
        if self._ticks % self._every == 0:
            frame = np.ascontiguousarray(episodes.picture())
            if self._writer is None:
                import imageio_ffmpeg

                self._writer = imageio_ffmpeg.write_frames(
                    str(self._path),
                    frame.shape[1::-1],
                    fps=self._rate,
                    macro_block_size=2,
                    ffmpeg_log_level="error",
                )
                self._writer.send(None)
            self._writer.send(frame)
        self._ticks += 1

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
