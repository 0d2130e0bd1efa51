"""Plain MuJoCo in place of a real arm, which is not quite examples/arm.xml and is late.

python -m examples.arm_robot record LOG.csv, or python -m examples.arm_robot balance EXPORT.
"""

import collections
import sys
from pathlib import Path

import mujoco
import numpy as np

import holdstep

SUBSTEPS = 10  # in each period of its 50 Hz loop


class Arm:
    """Its motor is weaker than the model's, its gearbox heavier, and its loop 110 ms late."""

    def __init__(self, angle: float, seed: int) -> None:
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("arm.xml")))
        self.model.actuator_gainprm[0, 0] = 0.7
        self.model.dof_armature[0] = 0.008
        self.model.dof_damping[0] = 0.035
        self.data = mujoco.MjData(self.model)
        self.data.qpos[0] = angle
        self._rng = np.random.default_rng(seed)
        self._commands = collections.deque([0.0] * 16, 16)
        self._angles = collections.deque([angle] * 41, 41)

    def read(self) -> float:
        return self._angles[0] + self._rng.normal(0, 0.001)

    def send(self, torque: float) -> None:
        """And wait for the next period."""
        for _ in range(SUBSTEPS):
            self._commands.append(torque)
            self.data.ctrl[0] = self._commands[0]
            mujoco.mj_step(self.model, self.data)
            self._angles.append(self.data.qpos[0])


def record(log: str) -> None:
    """20 s of sweeps and steps, with the arm hanging."""
    arm = Arm(np.pi, seed=0)
    rows = []
    for time in np.arange(1000) / 50:
        torque = 0.25 * np.sin(0.4 * time**2) + 0.15 * np.sign(np.sin(9 * time))
        rows.append([time, arm.read(), torque])
        arm.send(torque)
    np.savetxt(log, rows, "%.6f", ",", header="time,qpos_shoulder,ctrl_torque", comments="")


def balance(export: str, tries: int = 10) -> int:
    """In how many tries the export holds the arm up for 10 s."""
    runtime = holdstep.Runtime(export)
    held = 0
    for seed, angle in enumerate(np.linspace(-0.08, 0.08, tries)):
        arm = Arm(angle, seed)
        runtime.reset()
        while arm.data.time < 10 and abs(arm.data.qpos[0]) < 0.8:
            runtime.step({"qpos": [arm.read()]}, arm.data.time)
            arm.send(runtime.ctrl[0])
        held += arm.data.time >= 10
    return held


if __name__ == "__main__":
    if sys.argv[1] == "record":
        record(sys.argv[2])
    else:
        print(f"It held the arm up in {balance(sys.argv[2])} of 10 tries.")
