"""Sensors built from datasheet figures. docs/sensors.md gives the source of each default.

Further keywords go to `Sensor`, and replace what the part would set.
"""

import math
from collections.abc import Sequence
from typing import Any

from holdstep import checks
from holdstep.signals.sensor import Sensor

GRAVITY = 9.80665
Joints = Sequence[str | int] | None


def encoder(
    counts_per_turn: int = 16384,
    joints: Joints = None,
    travel_per_turn: float = 2 * math.pi,
    **fields: Any,
) -> Sensor:
    """An encoder, by default of 14 bits. `travel_per_turn` allows for a gear, a belt or a screw."""
    step = checks.positive("travel_per_turn", travel_per_turn) / checks.count(
        "counts_per_turn", counts_per_turn
    )
    return _sensor(fields, source="qpos", joints=joints, resolution=step)


def gyro(
    source: str = "gyro",
    noise_density: float = math.radians(0.014),
    rate_hz: float = 500.0,
    **fields: Any,
) -> Sensor:
    """A gyro with a noise density in rad/s/√Hz; by default a Bosch BMI088 at ±2000 °/s."""
    return _inertial(source, noise_density, rate_hz, math.radians(2000), fields)


def accelerometer(
    source: str = "accelerometer",
    noise_density: float = 175e-6 * GRAVITY,
    rate_hz: float = 500.0,
    **fields: Any,
) -> Sensor:
    """An accelerometer with a noise density in m/s²/√Hz; by default a Bosch BMI088 at ±24 g."""
    return _inertial(source, noise_density, rate_hz, 24 * GRAVITY, fields)


def motion_capture(joints: Joints = None, **fields: Any) -> Sensor:
    """Optical tracking of `joints`: 200 Hz, 6 to 7 ms late, and good to 0.5 mm or mrad."""
    return _sensor(
        fields,
        source="qpos",
        joints=joints,
        name="mocap",
        rate_hz=200.0,
        delay=0.006,
        jitter=0.001,
        noise=5e-4,
    )


def _inertial(
    source: str, density: float, rate_hz: float, limit: float, fields: dict[str, Any]
) -> Sensor:
    # A datasheet's noise is the density over the filter's band. With no filter, this deviation
    # makes the Allan deviation at 1 s equal the density.
    band = checks.positive("rate_hz", rate_hz)
    if fields.get("bandwidth_hz") is not None:
        band = checks.positive("bandwidth_hz", fields["bandwidth_hz"])
    noise = checks.number("noise_density", density) * math.sqrt(band)
    if fields.get("limit") is not None:  # the 16 bits span whichever range is set
        limit = checks.positive("limit", fields["limit"])
    return _sensor(
        fields, source=source, rate_hz=rate_hz, noise=noise, limit=limit, resolution=limit / 2**15
    )


def _sensor(fields: dict[str, Any], **defaults: Any) -> Sensor:
    return Sensor(**(defaults | fields))


PARTS = {part.__name__: part for part in (encoder, gyro, accelerometer, motion_capture)}
