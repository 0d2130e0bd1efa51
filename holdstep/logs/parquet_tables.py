"""The episodes of a Parquet file, as LeRobot writes it."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from holdstep.logs.table import Table

MOST_ROWS = 5_000_000
_STEMS = {"observation.state": "pos", "observation.velocity": "vel", "observation.effort": "effort"}


def read_parquet(file: Path) -> dict[int, Table]:
    """By episode. Only columns of numbers are read, so that images cost nothing."""
    try:
        source = pq.ParquetFile(file)
        if source.metadata.num_rows > MOST_ROWS:
            raise ValueError(f"It has more than the limit of {MOST_ROWS:,} rows. Split it.")
        table = source.read([f.name for f in source.schema_arrow if _holds_numbers(f.type)])
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"It is not a whole Parquet file: {error}") from None
    if not table.num_rows or not table.num_columns:
        raise ValueError("It has no rows of numbers.")
    features = _features(file)
    columns: dict[str, np.ndarray] = {}
    for name in table.column_names:
        columns |= _spread(name, table[name].combine_chunks(), features.get(name, {}).get("names"))
    episodes = columns.get("episode_index", np.zeros(table.num_rows))
    return {
        int(k): Table.of(file.name, {h: v[episodes == k] for h, v in columns.items()}, "frame")
        for k in np.unique(episodes)
    }


def _holds_numbers(kind: pa.DataType) -> bool:
    kind = getattr(kind, "value_type", kind)
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_timestamp(kind)


def _features(file: Path) -> dict[str, Any]:
    """The data set's description, which names the entries of each list."""
    for folder in file.resolve().parents[:3]:
        if (info := folder / "meta" / "info.json").is_file():
            try:
                return dict(json.loads(info.read_text(encoding="utf-8-sig"))["features"])
            except ValueError, KeyError, TypeError:
                raise ValueError(f"{info} is not JSON with LeRobot's 'features'.") from None
    return {}


def _spread(name: str, column: pa.Array, labels: Any) -> dict[str, np.ndarray]:
    if pa.types.is_timestamp(column.type):
        nanoseconds = column.cast(pa.timestamp("ns")).cast(pa.int64())
        return {name: nanoseconds.to_numpy(zero_copy_only=False) / 1e9}
    if not hasattr(column.type, "value_type"):
        return {name: column.to_numpy(zero_copy_only=False)}
    sizes = column.value_lengths().fill_null(0).to_numpy()
    if (odd := (sizes != sizes.max()) & (sizes > 0)).any():
        raise ValueError(f"The lists of {name!r} differ in length, as in row {odd.argmax() + 1}.")
    values = np.full((len(sizes), sizes.max()), np.nan)
    values[sizes > 0] = (
        column.flatten().to_numpy(zero_copy_only=False).reshape(-1, sizes.max() or 1)
    )
    if isinstance(labels, dict):  # as in {"motors": [...]}
        labels = [label for group in labels.values() for label in group]
    stem = _STEMS.get(name, name)
    if labels and len(set(labels)) == values.shape[1]:
        headings = [_heading(stem, str(label)) for label in labels]
    else:
        headings = [f"{stem}[{k}]" if values.shape[1] > 1 else stem for k in range(values.shape[1])]
    return dict(zip(headings, values.T, strict=True))


def _heading(stem: str, label: str) -> str:
    """LeRobot calls a joint elbow.pos, or main_elbow."""
    joint = re.sub(r"^main_|\.pos$", "", label)
    if stem == "pos" and joint.endswith(".vel"):
        return f"vel_{joint.removesuffix('.vel')}"
    return f"{stem}_{joint.removesuffix('.vel')}"
