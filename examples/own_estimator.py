"""An estimator of your own: extrapolate the latest reading to now, at its measured velocity."""

from pathlib import Path
from typing import Any

import holdstep
from holdstep import Sensor
from holdstep.estimators import Estimate, Estimator, Packets, Setup, check_estimator


class Extrapolate(Estimator):
    """For hinges and slides with a "qpos" and a "qvel" sensor. It needs no state."""

    def init(self, setup: Setup, packets: dict[str, Packets]) -> None:
        return None

    def update(
        self, setup: Setup, state: None, packets: dict[str, Packets], ctrl: Any
    ) -> tuple[None, Estimate]:
        position = packets["qpos"]
        velocity = packets["qvel"]
        qpos = position.latest + velocity.latest * position.latest_age[:, None]
        return None, Estimate(qpos, velocity.latest, setup.rows(setup.nominal.act, len(qpos)))


if __name__ == "__main__":
    sensors = [Sensor("qpos", delay=0.03), Sensor("qvel", delay=0.03)]
    check_estimator(Extrapolate(), Path(__file__).with_name("arm.xml"), sensors)
    errors = [
        holdstep.evaluate("lqr", "CartPole", 8, sensors=sensors, estimator=e).estimation_error[
            "hinge"
        ]
        for e in ("direct", Extrapolate())
    ]
    print("RMS error of the angle: {:.1e} rad as read, and {:.1e} rad extrapolated".format(*errors))
    assert errors[1] < errors[0]
