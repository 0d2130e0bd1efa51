"""A backend simulates MuJoCo's physics, or refuses the model."""

import re

import jax
import numpy as np
import pytest

from tests.helpers import command, custom, make, model_of, needs_warp, plain_mujoco, run, slider_xml

FLOOR = """<mujoco><option {option}/><worldbody><geom name="floor" type="plane" size="1 1 1"/>
<body pos="0 0 0.099"><freejoint/><geom name="ball" size="0.1"/></body></worldbody>
<contact><pair geom1="floor" geom2="ball" {pair}/></contact></mujoco>"""


@needs_warp
def test_warp_carries_a_springs_plastic_state():
    xml = slider_xml(40, "Euler").replace("stiffness=", 'springyield="0.05" damping="9" stiffness=')
    controls = np.repeat([6.0, 0.0], [20, 40])[:, None]
    expected = plain_mujoco(model_of(xml), controls, 10)
    assert expected[-1, 0] > 0.03  # it stays bent
    np.testing.assert_allclose(
        run(custom(xml, backend="warp"), controls)["qpos"][1:], expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("option", "pair", "feature"),
    [("", 'adhesion="5"', "pair adhesion"), ('cone="elliptic"', 'condim="1"', "condim=1")],
)
def test_mjx_refuses_at_once_what_it_lacks(option, pair, feature):
    with pytest.raises(ValueError, match=feature):
        custom(FLOOR.format(option=option, pair=pair), backend="mjx")


def test_a_tumbling_box_on_mjx_spins_as_in_mujoco():
    xml = """<mujoco><option integrator="implicitfast" timestep="0.01"/><worldbody><body><joint type="free" damping="0.001"/>
    <geom type="box" size=".02 .1 .3" pos="0.05 0 0" contype="0" conaffinity="0"/></body>
    <body><freejoint/><geom type="box" size=".1 .2 .05" contype="0" conaffinity="0"/></body></worldbody>
    <keyframe><key name="home" qvel="1 0 0 9 9 9 0 0 0 -5 11 3"/></keyframe></mujoco>"""
    start = {"qvel": model_of(xml).key_qvel[0]}
    expected = plain_mujoco(model_of(xml), np.zeros((50, 0)), 2, key=0)
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            run(custom(xml, backend="mjx"), 50, **start)["qpos"][1:], expected, atol=1e-8
        )


def test_a_keyframes_mocap_pose_reaches_mjx():
    xml = """<mujoco><worldbody><body name="target" mocap="true"/><body name="hand"><freejoint/><geom size=".05"/></body></worldbody>
    <equality><weld body1="target" body2="hand"/></equality><keyframe><key name="home" mpos=".1 0 0"/></keyframe></mujoco>"""
    expected = plain_mujoco(model_of(xml), np.zeros((10, 0)), 10, key=0)
    np.testing.assert_allclose(run(custom(xml, backend="mjx"), 10)["qpos"][1:], expected, atol=1e-5)


@needs_warp
def test_auto_takes_no_backend_that_cannot_give_qderiv(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    model = model_of(FLOOR.format(option='cone="elliptic"', pair='condim="1"'))
    chosen = [
        make("Custom", 1024, model=model, backend="auto", qderiv=q).unwrapped.backend
        for q in (False, True)
    ]
    assert chosen == ["warp", "cpu"]


def test_check_steps_each_backend_beside_cpu(mjcf, capsys, monkeypatch):
    """With a refusal taken away, the model stands for a feature that no list has yet."""
    from holdstep.physics import refusals

    monkeypatch.setattr(refusals, "_wrong_in_jax", lambda model: {})
    monkeypatch.setattr(refusals, "_not_in_warp", lambda model: {"what this test skips": True})
    gaps = []
    for damping in ("1", "1 30"):
        xml = slider_xml(40, "Euler").replace("stiffness=", f'damping="{damping}" stiffness=')
        assert command("check", mjcf(xml)) == 0
        gaps.append(
            re.search(r"mjx: (.*)\. Its gap.* (\S+) in the worst", capsys.readouterr().out).groups()
        )
    assert gaps[0][0] == "yes" and float(gaps[0][1]) < 1e-5
    assert "differs from cpu" in gaps[1][0] and float(gaps[1][1]) > 0.01
