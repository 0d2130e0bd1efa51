"""The manual's code and the examples run, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from string import Template

import gymnasium as gym
import pytest

from holdstep import cli
from holdstep.loop.config import COMMON_KEYWORDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("lab/Balance-v0", "lab/Track-v0"):
        gym.registry.pop(name, None)
    for name in ("examples", "examples.arm_task", "examples.arm_robot"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, elsewhere):
    names = {}
    for language, code in re.findall(
        r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    ):
        names |= dict(re.findall(r'^(\w+)="(.*)"$', code, re.MULTILINE))
        lines = [line for line in code.splitlines() if line.startswith("holdstep ")]
        commands = [shlex.split(Template(line).substitute(names))[1:] for line in lines]
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path("profile.toml").write_text(code)
            assert cli.main(["describe", "CartPole", "--sensors", "profile.toml"]) == 0
        for words in commands:
            assert cli.main(words) == 0 if language == "sh" else cli.parse(words)


@pytest.mark.parametrize("example", ["own_estimator", "own_task", "stiff_servo"])
def test_an_example_runs_and_its_own_checks_hold(example, elsewhere, capsys):
    runpy.run_path(f"examples/{example}.py", run_name="__main__")
    assert capsys.readouterr().out


def test_links_lead_to_files_and_headings():
    for page in [*PAGES, ROOT / "CREDITS.md", *ROOT.glob("studies/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ]


def test_every_keyword_is_documented():
    text = (ROOT / "docs" / "tick.md").read_text()
    assert [name for name in COMMON_KEYWORDS if f"`{name}`" not in text] == []


def test_the_api_reference_is_that_of_the_docstrings():
    generated = runpy.run_path(str(ROOT / "docs" / "reference.py"))["reference"]()
    assert (ROOT / "docs" / "api.md").read_text() == generated, "Run python docs/reference.py."
