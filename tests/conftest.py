import importlib
import os
import sys
import textwrap

import gymnasium as gym
import pytest
from hypothesis import settings

import holdstep

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ALL_CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None

# Parallel workers get a core each: thread pools that share cores wait on one another.
if ALL_CORES and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
    os.sched_setaffinity(0, {sorted(ALL_CORES)[int(worker[2:]) % len(ALL_CORES)]})


@pytest.fixture
def all_cores():
    """For tests of behaviour that needs several threads."""
    if not ALL_CORES:
        yield
        return
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, ALL_CORES)
    yield
    os.sched_setaffinity(0, own)


@pytest.fixture
def mjcf(tmp_path):
    """Writes MJCF text to a file, and returns its path."""

    def write(text, name="robot.xml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return str(path)

    return write


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a user's module into a folder on the path, and forgets it again afterwards."""
    folder = tmp_path / "code"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    ids = set(gym.registry)
    names = set()

    def write(name, text):
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
        names.add(name)
        sys.modules.pop(name, None)
        for env_id in gym.registry.keys() - ids:
            del gym.registry[env_id]
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)
    for env_id in gym.registry.keys() - ids:
        del gym.registry[env_id]


@pytest.fixture
def registered():
    """Registers a task class for one test, and returns its id."""

    def register(task):
        holdstep.register("tests/Task-v0", task)
        return "tests/Task-v0"

    yield register
    gym.registry.pop("tests/Task-v0", None)


@pytest.fixture(autouse=True)
def no_logs_of_sb3_elsewhere(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path_factory.getbasetemp() / "sb3"))
