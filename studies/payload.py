"""ServoArm's sag under a PD servo, and its removal by the PID plugin."""

import gymnasium as gym
import numpy as np
from scipy.optimize import brentq

from studies.common import Study

STUDY = Study(__file__)
CONFIG = STUDY.config
LEVEL = np.pi / 2


def moment(payload: float) -> float:
    """Of gravity on the level 1 kg, 0.5 m rod and its payload, in N m."""
    return 9.81 * (0.25 + 0.5 * payload)


def sag(actuator: str, payload: float, ki: float = CONFIG.ki, physics_hz: int = 500) -> np.ndarray:
    """Radians below level at each tick, after release there."""
    gains = {"kp": CONFIG.kp, "ki": ki, "kd": CONFIG.kd}
    env = gym.make(
        "holdstep:holdstep/ServoArm-v0",
        links=1,
        actuator=actuator,
        randomize={"payload": payload},
        physics_hz=physics_hz,
        **gains,
    )
    env.reset(options={"qpos": [LEVEL], "qvel": [0]})
    return LEVEL - np.array(
        [env.step([LEVEL / 2])[4]["qpos"][0] for _ in range(round(50 * CONFIG.seconds))]
    )


def exact(payload: float) -> float:
    return brentq(
        lambda angle: CONFIG.kp * angle - moment(payload) * np.cos(angle), 0, 1, xtol=1e-15
    )


def main() -> None:
    payloads = np.array(CONFIG.payloads)
    pd, pid = ([sag(actuator, payload) for payload in payloads] for actuator in ("position", "pid"))
    rows = [
        [m, moment(m) / CONFIG.kp, exact(m), a[-1], b[299], b[-1]]
        for m, a, b in zip(payloads, pd, pid, strict=True)
    ]
    STUDY.table(
        "Sag (rad)",
        [
            "payload (kg)",
            "m g l / kp",
            "exact balance",
            "PD",
            "PID after 6 s",
            f"PID after {CONFIG.seconds:g} s",
        ],
        rows,
    )

    coarse = sag("position", 0.5)
    fine = sag("position", 0.5, physics_hz=4000)
    rows = [
        ["model: m g l / kp against the exact balance", moment(0.5) / CONFIG.kp - exact(0.5)],
        ["discretisation: 500 Hz against 4 kHz, on the way", abs(coarse - fine).max()],
        ["discretisation: the same, at rest", abs(coarse - fine)[-1]],
        ["implementation: simulated against the exact balance", abs(coarse[-1] - exact(0.5))],
    ]
    STUDY.table("Errors at 0.5 kg (rad)", ["kind", "size"], rows)

    inertia = 0.5**2 / 3 + 0.01 + 0.5 * 0.5**2  # the rod, the armature and the payload
    rows = [
        [ki, ki * inertia / (CONFIG.kp * (CONFIG.kd + 0.05)), abs(sag("pid", 0.5, ki)[-50:]).max()]
        for ki in CONFIG.integral_gains
    ]
    STUDY.table(
        "Failure: too much integral gain",
        ["ki", "share of Routh's bound", "largest error in the last second (rad)"],
        rows,
    )

    left, right = STUDY.figure.subplots(1, 2)
    left.plot(payloads, moment(payloads) / CONFIG.kp, label="m g l / kp")
    left.plot(payloads, [trace[-1] for trace in pd], "o", label="PD")
    left.plot(payloads, [trace[-1] for trace in pid], "s", label="PID")
    left.set(xlabel="payload (kg)", ylabel="final sag (rad)")
    for name, trace in (("PD", coarse), ("PID", sag("pid", 0.5))):
        right.plot(0.02 * np.arange(1, 501), trace[:500], label=f"{name}, 0.5 kg")
    right.set(xlabel="time (s)", ylabel="sag (rad)")
    STUDY.write()


if __name__ == "__main__":
    main()
