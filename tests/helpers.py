"""Small models with closed-form motion, and ways to run envs."""

import importlib.util
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import onnx
import onnx.parser
import pytest

import holdstep
from holdstep.cli import main
from holdstep.envs.registration import BUILTIN

TASKS = [name for name in BUILTIN if name != "Custom"]
PORTS = TASKS[2:13]
BALANCE = np.array([2.687, 41.434, 4.942, 8.303])  # newtons per unit of CartPole's observation

SLIDER = """<mujoco><option timestep="0.002" gravity="0 0 0" integrator="{integrator}"/>
<worldbody><body name="mass"><joint name="x" type="slide" axis="1 0 0" stiffness="{stiffness}"/>
<geom size="0.1" mass="1"/><site name="tip"/></body></worldbody>
<actuator><motor name="push" joint="x" ctrlrange="-10 10" {motor}/></actuator>
<sensor>{sensors}</sensor></mujoco>"""

SPINNER = """<mujoco><option timestep="0.002" gravity="0 0 0"/>
<worldbody><body><freejoint name="base"/><geom size="0.1" mass="1"/><site name="imu"/></body>
</worldbody><sensor><gyro name="gyro" site="imu"/><accelerometer name="accelerometer" site="imu"/>
<framequat name="attitude" objtype="site" objname="imu"/></sensor></mujoco>"""


ARM = """<mujoco><option timestep="0.002"/><worldbody><body><joint name="j" axis="0 0 1" damping="0.01"/>
<geom type="capsule" fromto="0 0 0 .3 0 0" size=".02" mass="1"/></body></worldbody>
<actuator><motor name="m" joint="j" ctrlrange="-2 2"/></actuator></mujoco>"""
MESH = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
TINY = {"num_envs": 4, "rollout": 16, "minibatch": 32, "epochs": 1, "hidden": [8]}
STORED = Path(__file__).with_name("stored")


needs_warp = pytest.mark.skipif(
    not importlib.util.find_spec("warp"), reason="warp-lang is not installed"
)


def slider_xml(stiffness=0.0, integrator="RK4", sensors="", motor=""):
    """A 1 kg mass on a frictionless slide."""
    return SLIDER.format(stiffness=stiffness, integrator=integrator, sensors=sensors, motor=motor)


def model_of(xml):
    return mujoco.MjModel.from_xml_string(xml)


def make(task, n=None, **keywords):
    env_id = f"holdstep/{task}-v0"
    return gym.make(env_id, **keywords) if n is None else gym.make_vec(env_id, n, **keywords)


def custom(xml=None, n=None, **keywords):
    return make("Custom", n, model=model_of(xml or slider_xml()), **{"control_hz": 50, **keywords})


def stacked(rows):
    if isinstance(rows[0], dict):
        return {key: stacked([row[key] for row in rows]) for key in rows[0]}
    return np.array(rows)


def run(env, actions, seed=0, **options):
    """The observations and infos of a reset and of each step; `actions` may be a count of zeros."""
    if isinstance(actions, int):
        actions = np.zeros((actions, *env.action_space.shape))
    obs, info = env.reset(seed=seed, options=options or None)
    rows = [{"obs": obs, **info}]
    for action in actions:
        obs, *_, info = env.step(action)
        rows.append({"obs": obs, **info})
    return stacked(rows)


def ramp(sensor, ticks=50, n=None, **keywords):
    """The slider moving at 1 m/s from zero, so that its position is the time."""
    env = custom(n=n, sensors=[sensor], **keywords)
    return run(env, ticks, qpos=[0.0], qvel=[1.0])


def random_actions(env, ticks, scale=1.0, seed=0):
    space = env.action_space
    return scale * np.random.default_rng(seed).uniform(space.low, space.high, (ticks, *space.shape))


def balance(obs):
    return (obs * BALANCE).sum(axis=-1, keepdims=True) / 20


def score(policy, task, episodes=8, **keywords):
    return holdstep.evaluate(policy, f"holdstep/{task}-v0", episodes, **keywords)


def python(code, timeout=600, **options):
    """Run `code` in a new process, and return the finished process."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done


def command(*words):
    """Run the `holdstep` command here, and return its exit status."""
    return main([str(word) for word in words])


def plain_mujoco(model, controls, substeps, key=-1):
    """The qpos after each of `controls`, from MuJoCo alone."""
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, key)
    path = []
    for data.ctrl in controls:
        mujoco.mj_step(model, data, substeps)
        path.append(data.qpos.copy())
    return np.array(path)


def save_onnx(path, text, **how):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), path, **how
    )
    return path


def linear_onnx(path, gains):
    """A policy whose one action is `gains` times the observation."""
    size = len(gains)
    values = ", ".join(f"{float(gain)}" for gain in gains)
    return save_onnx(
        path,
        f"policy (float[1, {size}] obs) => (float[1, 1] action) "
        f"<float[{size}, 1] gains = {{{values}}}> {{ action = MatMul(obs, gains) }}",
    )


def actions_of(policy, xml=ARM, ticks=5, **keywords):
    """The observations and the actions of one evaluated episode."""
    rows = []

    def reward(before, after, action, goal):
        rows.append((np.r_[before.qpos[0], before.qvel[0]], action[0].copy()))
        return action[:, 0]

    start = {"qpos": [0.3], "qvel": [0.5]}
    task = {
        "model": model_of(xml),
        "control_hz": 50,
        "episode_seconds": ticks / 50,
        "reward": reward,
    }
    holdstep.evaluate(policy, "Custom", 1, options=start, **task, **keywords)
    return map(np.array, zip(*rows[-ticks:], strict=True))
