"""The biped example, from a public policy to a robot that has nothing else installed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import holdstep

ROOT = Path(__file__).parents[1]


def test_t1s_export_walks_plain_mujoco_with_the_robots_packages_alone(data, tmp_path):
    def shell(*words, **options):
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    model = data / "bipeds" / "t1.xml"
    export = holdstep.export(
        data / "policies" / "t1.onnx",
        tmp_path / "export",
        "examples.biped:lab/Biped-v0",
        model=model,
        sensors="realistic",
    )
    assert holdstep.evaluate(export, episodes=8).lengths.min() == 500

    shell(sys.executable, "-m", "venv", tmp_path / "robot")
    python = tmp_path / "robot" / "bin" / "python"
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "runs")
    )
    shell(python, "-m", "pip", "install", "-r", export / "requirements.txt")
    shell(python, "-m", "pip", "install", "--no-deps", source)
    installed = shell(python, "-m", "pip", "freeze").lower()
    assert not re.search("^(jax|torch|scipy|psutil|tqdm|matplotlib|onnx=)", installed, re.MULTILINE)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    bare = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    said = shell(python, "-m", "examples.plain_robot", export, model, cwd=tmp_path, env=bare)
    print(said)
    distance, height = map(float, re.findall(r"([\d.]+) m", said))
    assert 4 < distance < 6 and height > 0.55
