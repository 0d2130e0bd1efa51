"""`leg_odometry` off the level floor, without commands, and with further sensors."""

import mujoco
import numpy as np
import pytest

from holdstep import Sensor
from holdstep.estimators import replay
from holdstep.physics import rotations
from holdstep.tasks.go1_joystick import Go1Joystick
from holdstep.tasks.joystick import DOWN
from tests.helpers import make, run

SENSORS = [
    Sensor("qpos", range(1, 13), noise=0.001),
    Sensor("gyro", noise=0.005, rate_hz=250),
    Sensor("accelerometer", noise=0.05, rate_hz=250),
]
LEGS = ("FR", "FL", "RR", "RL")


def go1():
    return mujoco.MjSpec.from_file(str(Go1Joystick().locate(Go1Joystick.mjcf)))


def trot(ticks):
    """Open loop: diagonal pairs lift in turn, and swing forward."""
    phase = 2 * np.pi * 2.5 * np.arange(ticks)[:, None] / 50 + np.pi * np.array([0, 1, 1, 0])
    lift = np.maximum(np.sin(phase), 0)
    return np.stack([0 * phase, 0.3 * np.cos(phase) + 0.4 * lift, -0.8 * lift], 2).reshape(
        ticks, 12
    )


def tilt(first, second):
    downs = (rotations.unrotate(qpos[..., 3:7], DOWN) for qpos in (first, second))
    return np.degrees(np.linalg.norm(np.subtract(*downs), axis=-1))


@pytest.mark.parametrize("ground", ["slope", "rough"])
def test_it_needs_no_level_floor_and_no_map(ground):
    spec = go1()
    floor = spec.geom("floor")
    if ground == "slope":
        floor.quat = rotations.exp(np, np.radians([0, 6.0, 0]))
    else:
        heights = np.random.default_rng(0).random(41 * 41)
        spec.add_hfield(name="rough", size=(3, 3, 0.03, 1), nrow=41, ncol=41, userdata=heights)
        floor.type, floor.hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, "rough"
    floor.pos = 0, 0, -0.03
    env = make(
        "Go1Joystick", model=spec, sensors=SENSORS, estimator="leg_odometry", sensor_delay=0.04
    )
    rows = run(env, trot(150))
    errors = (rows["obs"] - rows["true_obs"])[50:]
    assert np.linalg.norm(rows["qpos"][-1, :2]) > 0.15
    assert np.sqrt((errors[:, :3] ** 2).mean()) < 0.07 and abs(errors[:, 6:9]).mean() < 0.015
    if ground == "slope":
        np.testing.assert_allclose(env.unwrapped.diagnostics["slope"], [-0.105, 0], atol=0.03)


def test_hung_from_a_gantry_it_stays_put_and_says_so():
    spec = go1()
    spec.add_equality(
        type=mujoco.mjtEq.mjEQ_WELD, objtype=mujoco.mjtObj.mjOBJ_BODY, name1="trunk"
    ).data[:11] = [0] * 10 + [1]
    spec.geom("floor").pos = 0, 0, -0.3
    env = make(
        "Go1Joystick",
        model=spec,
        assume={"model": go1()},
        sensors=SENSORS,
        estimator="leg_odometry",
    )
    rows = run(env, 150)
    assert abs(rows["obs"] - rows["true_obs"])[50:, [0, 1, 2, 6, 7]].max() < 0.05
    session = env.unwrapped.session
    doubts = session.tick.estimator.doubts(session.tick.setup, session.state.controller.belief)
    assert [reason for reason, holds in doubts.items() if holds[0]] == [
        "the robot is held, or moves unlike its model"
    ]


@pytest.mark.parametrize("extra", ["nothing", "force sensors", "a quaternion"])
def test_it_follows_a_log_that_has_no_commands(extra):
    spec = go1()
    on = {"objtype": mujoco.mjtObj.mjOBJ_SITE}
    spec.add_sensor(name="attitude", type=mujoco.mjtSensor.mjSENS_FRAMEQUAT, objname="imu", **on)
    for leg in LEGS:
        spec.body(f"{leg}_calf").add_site(name=leg, pos=(0, 0, -0.213), size=[0.04] * 3)
        spec.add_sensor(name=leg, type=mujoco.mjtSensor.mjSENS_TOUCH, objname=leg, **on)
    names = {"nothing": (), "force sensors": LEGS, "a quaternion": ("attitude",)}[extra]
    sensors = [*SENSORS, *map(Sensor, names)]
    env = make("Go1Joystick", model=spec, sensors=sensors, estimator="truth", control_hz=125)
    # It leans forward and crouches over feet that stay put.
    lean = 0.5 * (1 - np.cos(np.minimum(np.arange(500) / 50, 3 * np.pi)))[:, None]
    rows = run(env, lean * np.tile([0, 0.7, -0.3], 4))
    readings = rows["readings"] | {
        "gyro": rows["readings"]["gyro"] + [0, 0, 0.05 * (extra == "a quaternion")]
    }
    out = replay(
        "leg_odometry", spec, np.arange(501) / 125, readings, sensors=sensors, compiled=False
    )
    way = np.linalg.norm(rows["qpos"][-1, :2])
    assert way > 0.05
    assert np.linalg.norm(out.qpos[-1, :2] - rows["qpos"][-1, :2]) < 0.3 * way
    assert tilt(out.qpos, rows["qpos"]).mean() < 1
    assert abs(rotations.between(np, out.qpos[-1, 3:7], rows["qpos"][-1, 3:7])[2]) < 0.03
