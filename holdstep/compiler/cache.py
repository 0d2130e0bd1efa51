"""Compiled code on disk, for later processes."""

import contextlib
import hashlib
import json
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import llvmlite
import platformdirs

from holdstep.compiler.driver import Port
from holdstep.compiler.kernel import Code, assembled, host

LARGEST = 2**30  # bytes; beyond this, the files that were used longest ago are deleted
Entry = dict[str, bytes]


def sources(folder: Path) -> bytes:
    """A digest of a package's code, for keys."""
    return hashlib.sha256(b"".join(f.read_bytes() for f in sorted(folder.glob("*.py")))).digest()


_SOURCES = sources(Path(__file__).parent)
_loaded: dict[str, Code] = {}


def cached(key: Iterable[bytes], build: Callable[[], Code]) -> Code:
    """What `build()` gives. `key` must hold all that it depends on, but for the compiler."""

    def packed() -> Entry:
        code = build()
        return {"code.o": code.machine_code, "interface.json": json.dumps(code[1:]).encode()}

    name = _name(*key, _SOURCES)
    if name not in _loaded:
        entry = _stored(name, packed)
        inputs, outputs, *counts = json.loads(entry["interface.json"])
        given, returned = (
            [Port(kind, tuple(shape), size) for kind, shape, size in ports]
            for ports in (inputs, outputs)
        )
        _loaded[name] = Code(entry["code.o"], given, returned, *counts)
    return _loaded[name]


def assembled_once(text: str) -> bytes:
    """LLVM's text as an object file."""
    return _stored(_name(text.encode()), lambda: {"code.o": assembled(text)})["code.o"]


def _name(*key: bytes) -> str:
    parts = (*key, repr((host(), llvmlite.__version__)).encode())
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _stored(name: str, build: Callable[[], Entry]) -> Entry:
    file = platformdirs.user_cache_path("holdstep") / "simd" / f"{name}.zip"
    try:
        with zipfile.ZipFile(file) as archive:
            entry = {member: archive.read(member) for member in archive.namelist()}
    except Exception:  # a zip finds any damage, and reports it in many ways
        entry = {}
    fresh = "code.o" not in entry
    if fresh:
        entry = build()
    with contextlib.suppress(OSError):  # it only costs time to have no cache
        if fresh:
            _write(file, entry)
            _prune(file.parent)
        file.touch()
    return entry


def _write(file: Path, entry: Entry) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        with zipfile.ZipFile(Path(scratch, "new"), "w") as archive:
            for member, content in entry.items():
                archive.writestr(member, content)
        Path(scratch, "new").replace(file)


def _prune(folder: Path) -> None:
    files = {file: file.stat() for file in folder.glob("*.zip")}
    total = 0
    for file in sorted(files, key=lambda file: -files[file].st_mtime):
        total += files[file].st_size
        if total > LARGEST:
            file.unlink()
