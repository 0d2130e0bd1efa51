"""A legged robot's own loop, with plain MuJoCo in place of the hardware.

python -m examples.plain_robot EXPORT MODEL.xml. It needs the robot's packages only.
"""

import sys

import mujoco
import numpy as np

import holdstep

SENSOR_STEPS = 1  # physics steps that a reading takes to arrive
COMMAND_STEPS = 2


def walk(export: str, mjcf: str, command: tuple[float, float, float], seconds: float) -> np.ndarray:
    """The base's position (ticks, 3), from the model's first keyframe on."""
    runtime = holdstep.Runtime(export)
    model = mujoco.MjModel.from_xml_path(mjcf)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    on_the_way: list[tuple[float, dict[str, np.ndarray]]] = []

    def sample() -> None:
        mujoco.mj_forward(model, data)
        imu = {name: data.sensor(name).data.copy() for name in ("gyro", "accelerometer")}
        on_the_way.append((data.time, {"qpos": data.qpos[7:].copy(), **imu}))

    sample()
    path = []
    while data.time < seconds:
        count = max(1, len(on_the_way) - SENSOR_STEPS)
        arrived = [on_the_way.pop(0) for _ in range(count)]
        # Any other of the export's sensors is its encoders.
        readings = {
            name: [(at, got.get(name, got["qpos"])) for at, got in arrived]
            for name in runtime.sensors
        }
        runtime.step(readings, data.time, goal=command)
        for step in range(round(runtime.dt / model.opt.timestep)):
            if step == COMMAND_STEPS:
                data.ctrl = runtime.ctrl
            mujoco.mj_step(model, data)
            sample()
        path.append(data.qpos[:3].copy())
    return np.array(path)


if __name__ == "__main__":
    path = walk(sys.argv[1], sys.argv[2], (0.5, 0.0, 0.0), 10.0)
    distance = np.linalg.norm(path[-1, :2] - path[0, :2])
    print(
        f"In 10 s it walked {distance:.2f} m, and its base stayed above {path[:, 2].min():.2f} m."
    )
