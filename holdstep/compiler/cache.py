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
from holdstep.compiler.kernel import Code, Kernel, host


def sources(folder: Path) -> bytes:
    """A digest of a package's code, for keys."""
    return hashlib.sha256(b"".join(f.read_bytes() for f in sorted(folder.glob("*.py")))).digest()


_SOURCES = sources(Path(__file__).parent)
_loaded: dict[str, Kernel] = {}


def cached(key: Iterable[bytes], build: Callable[[], Code]) -> Kernel:
    """The kernel of `build()`. `key` must hold all that it depends on, but for the compiler."""
    own = repr((host(), llvmlite.__version__)).encode(), _SOURCES
    name = hashlib.sha256(
        b"".join(hashlib.sha256(part).digest() for part in (*key, *own))
    ).hexdigest()
    if name not in _loaded:
        file = platformdirs.user_cache_path("holdstep") / "simd" / f"{name}.zip"
        try:
            code = _read(file)
        except Exception:  # a zip finds any damage, and reports it in many ways
            code = build()
            with contextlib.suppress(OSError):  # it only costs time to have no cache
                _write(file, code)
        _loaded[name] = Kernel(code)
    return _loaded[name]


def _read(file: Path) -> Code:
    with zipfile.ZipFile(file) as archive:
        inputs, outputs, *counts = json.loads(archive.read("interface.json"))
        given, returned = (
            [Port(kind, tuple(shape), size) for kind, shape, size in ports]
            for ports in (inputs, outputs)
        )
        return Code(archive.read("code.o"), given, returned, *counts)


def _write(file: Path, code: Code) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        with zipfile.ZipFile(Path(scratch, "new"), "w") as archive:
            archive.writestr("code.o", code.machine_code)
            archive.writestr("interface.json", json.dumps(code[1:]))
        Path(scratch, "new").replace(file)
