"""From the paths that a user gives to logs: which reader, and which files belong together."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import mujoco

from holdstep.logs.columns import TIME
from holdstep.logs.csv_table import read_csv
from holdstep.logs.headings import Heading
from holdstep.logs.log import Log, joined
from holdstep.logs.streams import Request, is_whole
from holdstep.logs.table import Table
from holdstep.signals.sensor import Sensor

type Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
type Lists = dict[str, list[str]]
_BAGS = (".bag", ".mcap", ".db3")
_SUFFIXES = (".csv", ".tsv", ".parquet", *_BAGS)


def read_logs(paths: Paths, request: Request) -> list[Log]:
    """One log for each bag, episode and file. Files of one folder that each hold a part are one."""
    times = [Heading.of(name).key for name in request.columns.get("time", TIME)]
    recordings: dict[str, list[Table]] = {}
    folders: dict[Path, list[Table]] = defaultdict(list)
    for file in _files(paths):
        with _naming(file):
            if file.is_dir() or file.suffix.lower() in _BAGS:
                from holdstep.logs.ros_tables import read_bag

                recordings[str(file)] = read_bag(file, request.model, request.columns)
            elif file.suffix.lower() == ".parquet":
                from holdstep.logs.parquet_tables import read_parquet

                recordings |= {f"{file}, episode {k}": [t] for k, t in read_parquet(file).items()}
            else:
                folders[file.parent].append(read_csv(file, times))
    for folder, tables in folders.items():
        for table in tables:
            with _naming(folder / table.source):
                alone = len(tables) == 1 or is_whole(table, request)
            recordings.setdefault(str(folder / table.source if alone else folder), []).append(table)
    logs = []
    for name, tables in recordings.items():
        with _naming(name):
            logs.append(joined(name, tables, request))
    return logs


def read_log(
    paths: Paths,
    model: mujoco.MjModel,
    sensors: Sequence[Sensor] = (),
    columns: Lists | None = None,
    units: Lists | None = None,
    episode: int | None = None,
) -> Log:
    """The one log in `paths`, or number `episode` of several."""
    logs = read_logs(paths, Request(model, tuple(sensors), columns or {}, units or {}))
    if not 0 <= (episode or 0) < len(logs) or (episode is None and len(logs) > 1):
        raise ValueError(
            f"That is {len(logs)} recordings, from {logs[0].name} on. Choose one with --episode, "
            f"from 0 to {len(logs) - 1}."
        )
    return logs[episode or 0]


def _files(paths: Paths) -> list[Path]:
    """A ROS 2 bag's folder counts as a file."""
    files: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(given).expanduser()
        if not path.exists():
            raise FileNotFoundError(f"There is no log {path}.")
        found = list(_within(path)) if path.is_dir() else [path]
        if not found:
            raise ValueError(f"{path} holds no log. Those end in {', '.join(_SUFFIXES)}.")
        files += found
    if not files:
        raise ValueError("Give one or more logs.")
    return list({file.resolve(): file for file in files}.values())


def _within(folder: Path) -> Iterator[Path]:
    if (folder / "metadata.yaml").is_file():
        yield folder
    elif (folder / "meta" / "info.json").is_file():
        yield from sorted((folder / "data").rglob("*.parquet"))
    else:
        for path in sorted(folder.glob("[!.]*")):
            if path.is_dir():
                yield from _within(path)
            elif path.suffix.lower() in _SUFFIXES:
                yield path


@contextlib.contextmanager
def _naming(where: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{where}: Reading it needs {error.name}. Run: pip install 'holdstep[logs]'"
        ) from None
