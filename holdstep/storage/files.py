"""Writes that leave either the old file or the whole new one."""

import contextlib
import csv
import io
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_ARRAY = re.compile(r'\{\n *"\$array": [^}]*\}')  # a stored array, which goes on one line


def write_atomically(path: Path, content: bytes | str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(
            error.errno,
            f"Cannot write {path}: {error.strerror}. Any earlier version of it is whole",
        ) from None


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_atomically(path, buffer.getvalue())


def write_figure(path: Path, figure: Any) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:] or "png", dpi=110)
    write_atomically(path, buffer.getvalue())


def to_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        raise ValueError(
            f"{item!r} cannot be stored as JSON. Give functions by name, as 'module:function', "
            "and models by path."
        )

    text = json.dumps(value, indent=2, default=plain, ensure_ascii=False)
    return _ARRAY.sub(lambda array: " ".join(array[0].split()), text) + "\n"


def to_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [
            f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell
            for cell in row
        ]
        for row in rows
    )
    return buffer.getvalue()


@contextlib.contextmanager
def new_folder(folder: Path, advice: str) -> Iterator[None]:
    """Create `folder`, unless something is already in it. A failure leaves it as it was."""
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists already, and is never overwritten. {advice}")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        for name in ("model", "files"):
            shutil.rmtree(folder / name, ignore_errors=True)
        if not existed:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[str | os.PathLike[str]]) -> None:
    for output, source in itertools.product(outputs, map(Path, inputs)):
        if output.exists() and source.exists() and output.samefile(source):
            raise FileExistsError(
                f"That would overwrite {source}, which is an input. Choose another --out."
            )
