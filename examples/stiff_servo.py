"""What qDeriv is good for: a stable prediction of a stiff servo at a step where Euler blows up.

With D = d(force)/d(qvel), the implicit step solves (M - h D) dv = h force.
"""

import mujoco
import numpy as np

from holdstep import Dynamics

SERVO = """<mujoco><option timestep="0.0001"/><worldbody><body>
<joint name="wrist" axis="0 1 0"/>
<geom type="capsule" fromto="0 0 0 0.1 0 0" size="0.01" mass="0.2"/>
</body></worldbody><actuator><position joint="wrist" kp="20" kv="2"/></actuator></mujoco>"""
STEP = 0.02
TICKS = 25
TARGET = [1.0]

model = mujoco.MjModel.from_xml_string(SERVO)
dynamics = Dynamics(model)


def predict(implicit: bool) -> float:
    qpos = np.zeros(1)
    qvel = np.zeros(1)
    for _ in range(TICKS):
        gravity = dynamics.inverse(qpos, qvel, [0])
        inertia = (dynamics.inverse(qpos, qvel, [1]) - gravity)[None]
        force = 20 * (TARGET - qpos) - 2 * qvel - gravity
        damping = dynamics.qderiv(qpos, qvel, TARGET) if implicit else 0
        qvel = qvel + np.linalg.solve(inertia - STEP * damping, STEP * force)
        qpos = qpos + STEP * qvel
        if abs(qpos[0]) > 1e3:
            break
    return qpos[0]


truth = Dynamics(model, round(TICKS * STEP / model.opt.timestep)).step([0], [0], TARGET).qpos[0]
explicit = predict(False)
implicit = predict(True)
print(f"The angle after 0.5 s is {truth:.3f} rad. In steps of 20 ms:")
print(f"  explicit {explicit:.3g}\n  implicit {implicit:.3f}")
assert abs(implicit - truth) < 0.01 and abs(explicit) > 1e3
