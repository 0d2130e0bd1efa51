"""Robots in plain MuJoCo whose figures and delays differ from their MJCF, and their logs."""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

import holdstep

_TASKS = Path(holdstep.__file__).parent / "tasks"
PENDULUM = """
<mujoco model="two links">
  <option timestep="0.002" integrator="implicitfast"><flag contact="disable"/></option>
  <default>
    <joint axis="0 1 0" damping="0.01" frictionloss="0.02" armature="0.004"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.25" size="0.015" mass="0.5"/>
  </default>
  <worldbody>
    <body name="upper">
      <joint name="shoulder"/><geom/>
      <body name="lower" pos="0 0 -0.25"><joint name="elbow"/><geom/></body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="shoulder" ctrlrange="-4 4"/><motor joint="elbow" ctrlrange="-2 2"/>
  </actuator>
</mujoco>"""
ARM = """
<mujoco model="arm">
  <option timestep="0.002" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" range="-150 150" damping="0.3" frictionloss="0.1" armature="0.01"/>
    <geom type="capsule" fromto="0 0 0 0.25 0 0" size="0.02" mass="0.6"/>
    <position ctrlrange="-2 2"/>
  </default>
  <worldbody>
    <body name="turret">
      <joint name="pan" axis="0 0 1"/><geom fromto="0 0 -0.1 0 0 0"/>
      <body name="upper">
        <joint name="lift"/><geom/>
        <body name="lower" pos="0.25 0 0">
          <joint name="elbow"/><geom/><site name="wrist" pos="0.25 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="pan" joint="pan" kp="30" kv="1"/>
    <position name="lift" joint="lift" kp="60" kv="1"/>
    <position name="elbow" joint="elbow" kp="20"/>
  </actuator>
  <sensor><gyro name="gyro" site="wrist"/></sensor>
</mujoco>"""
ROBOTS = {
    "servo arm": lambda: mujoco.MjSpec.from_string(ARM),
    "double pendulum": lambda: mujoco.MjSpec.from_string(PENDULUM),
    "Go1, hung": lambda: mujoco.MjSpec.from_file(str(_TASKS / "go1_joystick.xml")),
}


class Hidden(NamedTuple):
    model: mujoco.MjModel  # with any free base held, and no contacts
    home: np.ndarray  # the joints' positions and the commands at rest
    neutral: np.ndarray
    command_steps: int
    sensor_steps: int

    @property
    def delay(self) -> float:
        return (self.command_steps + self.sensor_steps) * self.model.opt.timestep


def hide(spec: mujoco.MjSpec, rng: np.random.Generator) -> Hidden:
    """Gains are up to 30 % off, damping, friction and armature up to twice, and delays to 20 ms."""
    whole = spec.copy().compile()
    rest = mujoco.MjData(whole)
    mujoco.mj_resetDataKeyframe(whole, rest, 0 if whole.nkey else -1)
    spec = spec.copy()
    for element in [*spec.keys, *(j for j in spec.joints if j.type == mujoco.mjtJoint.mjJNT_FREE)]:
        spec.delete(element)
    model = spec.compile()
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    gains = rng.uniform(0.7, 1.3, model.nu)
    model.actuator_gainprm[:, 0] *= gains
    model.actuator_biasprm[:, 1] *= gains
    for field in (model.dof_damping, model.dof_frictionloss, model.dof_armature):
        field *= 2 ** rng.uniform(-1, 1, model.nv)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    delays = rng.integers(round(0.02 / model.opt.timestep) + 1, size=2).tolist()
    return Hidden(model, rest.qpos[-model.nq :].copy(), rest.ctrl.copy(), *delays)


def lively(robot: Hidden, time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Commands: four sines of up to 4 Hz, and small steps."""
    size = 4, robot.model.nu
    hz = np.exp(rng.uniform(np.log(0.2), np.log(4), size))
    waves = np.sin(2 * np.pi * (hz * time[:, None, None] + rng.random(size))).sum(axis=1)
    steps = rng.uniform(-1, 1, (int(time[-1] / 0.3) + 1, size[1]))[(time / 0.3).astype(int)]
    low, high = robot.model.actuator_ctrlrange.T
    return np.clip(robot.neutral + (high - low) / 25 * (waves + steps), low, high)


def motion(robot: Hidden, ctrl: np.ndarray, substeps: int) -> dict[str, np.ndarray]:
    """ "qpos", "qvel" and "sensordata" at every physics step, under a command every `substeps`."""
    data = mujoco.MjData(robot.model)
    data.qpos = robot.home
    sent = np.vstack([np.tile(robot.neutral, (robot.command_steps, 1)), ctrl.repeat(substeps, 0)])
    trace: dict[str, list[np.ndarray]] = {"qpos": [], "qvel": [], "sensordata": []}
    for data.ctrl in sent[: len(ctrl) * substeps]:
        mujoco.mj_forward(robot.model, data)
        for name, rows in trace.items():
            rows.append(getattr(data, name).copy())
        mujoco.mj_step(robot.model, data)
    return {name: np.array(rows) for name, rows in trace.items()}


def late(trace: np.ndarray, steps: int) -> np.ndarray:
    return trace[np.maximum(np.arange(len(trace)) - steps, 0)]


def write_csv(path: Path, **columns: np.ndarray) -> Path:
    """An array of several entries gets numbered headings."""
    headings = [
        name + str(k + 1) * (values.ndim > 1)
        for name, values in columns.items()
        for k in range(values[0].size)
    ]
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, "%.10g", ",", header=",".join(headings), comments="")
    return path


def write_log(
    path: Path, robot: Hidden, rng: np.random.Generator, seconds: float = 20, noise: float = 0.002
) -> Path:
    """Lively motion at about 100 Hz."""
    substeps = round(0.01 / robot.model.opt.timestep)
    time = np.arange(0, seconds, substeps * robot.model.opt.timestep)
    ctrl = lively(robot, time, rng)
    qpos = late(motion(robot, ctrl, substeps)["qpos"], robot.sensor_steps)[::substeps]
    return write_csv(path, time=time, qpos=rng.normal(qpos, noise), ctrl=ctrl)
