"""A `Sensor` bound to a model: which numbers it reads, and what they mean."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.physics.manifold import BALL, FREE, Manifold, joint_indices, joint_name
from holdstep.signals.sensor import SPREADS, Sensor

# MJCF sensors that read a joint's own coordinates, and so count as measuring that joint.
_JOINT_SENSORS = {"jointpos": "qpos", "ballquat": "qpos", "jointvel": "qvel", "ballangvel": "qvel"}
_COMPUTED = "holdstep_sensor_"


@dataclass(frozen=True, eq=False)
class Channel:
    """A `Sensor` bound to a model: what it reads there."""

    sensor: Sensor
    kind: str  # "qpos", "qvel", or the type of an MJCF sensor, such as "gyro"
    columns: np.ndarray  # in the state (qpos, qvel, act) if `reads_state`, else in `sensordata`
    space: Manifold
    dofs: np.ndarray  # the degrees of freedom of a "qpos" or "qvel" channel
    target: int = -1  # the id of the object, such as a site, that an MJCF sensor is on
    reads_force: bool = False  # whether it depends on accelerations
    shared_delay: float = 0.0  # seconds of its delay's range that one draw sets for all sensors
    frames: tuple[np.ndarray, np.ndarray] | None = None  # see `as_joint_sensor`

    def __post_init__(self) -> None:
        for field in SPREADS:
            value = getattr(self.sensor, field)
            if isinstance(value, tuple) and len(value) != self.space.dim:
                raise ValueError(
                    f"The {field} of sensor {self.name!r} has {len(value)} values. Give one, or "
                    f"{self.space.dim}: one for each entry, with three for an orientation."
                )

    @property
    def name(self) -> str:
        return str(self.sensor.name)

    @property
    def reads_state(self) -> bool:
        return self.kind in ("qpos", "qvel")

    def in_joint_frame(self, value: Array) -> Array:
        """A reading (..., size) of this channel, as the `qpos` or `qvel` that it stands for."""
        if self.frames is None:
            return value
        rest, mount = self.frames
        if self.kind == "qvel":
            return rotations.rotate(mount, value)
        body = rotations.multiply(value, rotations.conjugate(mount))
        return rotations.multiply(rotations.conjugate(rest), body)

    @property
    def filter_lag(self) -> float:
        """The delay in seconds that the sensor's low-pass filter puts on slow signals."""
        corner = self.sensor.bandwidth_hz
        return 1 / (2 * math.pi * corner) if corner else 0.0

    @property
    def noise(self) -> np.ndarray:
        """The (dim,) standard deviation of one sample's own error, rounding included."""
        rounding = np.divide(self.sensor.resolution, math.sqrt(12))
        return np.hypot(self.sensor.noise, rounding) * np.ones(self.space.dim)


def as_slice(indices: np.ndarray) -> slice | np.ndarray:
    """`indices` as a slice where that is the same, because slicing copies nothing."""
    if len(indices) and (np.diff(indices) == 1).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


def named_sensors(model: mujoco.MjModel) -> list[str]:
    return [name for i in range(model.nsensor) if (name := model.sensor(i).name)]


def declare_computed(spec: mujoco.MjSpec, name: str, size: int) -> None:
    """Add a sensor that MuJoCo has no kind for. The task's `computed_sensors` gives its value."""
    spec.add_numeric(name=_COMPUTED + name, data=[size], size=1)


def computed_sensors(model: mujoco.MjModel) -> dict[str, int]:
    """Their sizes. Their values follow MuJoCo's own in the tick's `sensordata`."""
    numerics = map(model.numeric, range(model.nnumeric))
    ours = (numeric for numeric in numerics if numeric.name.startswith(_COMPUTED))
    return {numeric.name.removeprefix(_COMPUTED): int(numeric.data[0]) for numeric in ours}


def sensor_kind(model: mujoco.MjModel, i: int) -> str:
    return str(mujoco.mjtSensor(model.sensor_type[i]).name).removeprefix("mjSENS_").lower()


def bind(model: mujoco.MjModel, sensor: Sensor, declared: bool = True) -> Channel:
    """The channel of `sensor`, with the noise, delay and interval that the MJCF declares."""
    computed = computed_sensors(model)
    sources = ["qpos", "qvel", *named_sensors(model), *computed]
    source = checks.choose("sensor source", sensor.source, sources)
    if source in ("qpos", "qvel"):
        return _of_joints(model, sensor, source, _joint_ids(model, sensor))
    if sensor.joints is not None:
        raise ValueError(f"Sensor {sensor.name!r} lists joints, which only 'qpos' and 'qvel' take.")
    if source in computed:
        first = model.nsensordata + sum(list(computed.values())[: list(computed).index(source)])
        columns = first + np.arange(computed[source])
        unfused = dataclasses.replace(sensor, fused=False)
        return Channel(unfused, "computed", columns, Manifold(len(columns)), np.zeros(0, int))
    i = model.sensor(source).id
    sensor = _with_declared(model, i, sensor) if declared else sensor
    kind = sensor_kind(model, i)
    if kind in _JOINT_SENSORS:
        if declared and model.sensor_cutoff[i]:
            sensor = dataclasses.replace(
                sensor, limit=min(model.sensor_cutoff[i], sensor.limit or math.inf)
            )
        return _of_joints(model, sensor, _JOINT_SENSORS[kind], [model.sensor_objid[i]])
    size = model.sensor_dim[i]
    is_quat = model.sensor_datatype[i] == int(mujoco.mjtDataType.mjDATATYPE_QUATERNION)
    return Channel(
        sensor,
        kind,
        columns=model.sensor_adr[i] + np.arange(size),
        space=Manifold(size, [0] * bool(is_quat)),
        dofs=np.zeros(0, int),
        target=int(model.sensor_objid[i]),
        reads_force=bool(model.sensor_needstage[i] == int(mujoco.mjtStage.mjSTAGE_ACC)),
    )


def _of_joints(model: mujoco.MjModel, sensor: Sensor, kind: str, joints: list[int]) -> Channel:
    entries, dofs = joint_indices(model, joints)
    if kind == "qpos":
        return Channel(sensor, kind, entries, Manifold.of_joints(model.jnt_type[joints]), dofs)
    return Channel(sensor, kind, model.nq + dofs, Manifold(len(dofs)), dofs)


def as_joint_sensor(model: mujoco.MjModel, channel: Channel) -> Channel | None:
    """`channel` as a sensor of joint coordinates, or None if it is no such thing.

    A gyro or a quaternion on a body with a free or a ball joint to the world reads that joint. Its
    `frames` are the orientation that the joint's angle is measured from, and the sensor's own on
    the body.
    """
    if channel.reads_state:
        return channel
    if channel.kind not in ("gyro", "framequat"):
        return None
    sensor = model.sensor(channel.sensor.source).id
    frame = mujoco.mjtObj(model.sensor_objtype[sensor]).name.removeprefix("mjOBJ_")
    if frame not in ("SITE", "BODY", "XBODY") or model.sensor_refid[sensor] >= 0:
        return None
    carrier = model.site_bodyid[channel.target] if frame == "SITE" else channel.target
    body = model.body_weldid[carrier]
    joint = model.body_jntadr[body]
    floats = model.body_jntnum[body] == 1 and model.jnt_type[joint] <= BALL
    if not floats or model.body_weldid[model.body_parentid[body]]:
        return None
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    matrices = {"SITE": data.site_xmat, "BODY": data.ximat, "XBODY": data.xmat}[frame]
    in_world = np.empty(4)
    mujoco.mju_mat2Quat(in_world, matrices[channel.target])
    mount = rotations.multiply(rotations.conjugate(data.xquat[body]), in_world)
    rest = np.array([1.0, 0, 0, 0]) if model.jnt_type[joint] == FREE else data.xquat[body].copy()
    entries, dofs = joint_indices(model, [joint])
    is_gyro = channel.kind == "gyro"
    return dataclasses.replace(
        channel,
        kind="qvel" if is_gyro else "qpos",
        columns=model.nq + dofs[-3:] if is_gyro else entries[-4:],
        dofs=dofs[-3:],
        frames=(rest, mount),
    )


def unmeasured_joints(model: mujoco.MjModel, channels: Iterable[Channel], kind: str) -> list[str]:
    """The joints with a "qpos" or a "qvel" that none of `channels` reads."""
    seen = np.zeros(model.nv, bool)
    for channel in channels:
        joint_sensor = as_joint_sensor(model, channel)
        if joint_sensor is not None and joint_sensor.kind == kind:
            seen[joint_sensor.dofs] = True
    return [joint_name(model, joint) for joint in np.unique(model.dof_jntid[~seen])]


def _joint_ids(model: mujoco.MjModel, sensor: Sensor) -> list[int]:
    names = [joint_name(model, j) for j in range(model.njnt)]
    if sensor.joints is None:
        return list(range(model.njnt))
    return [
        names.index(checks.choose("joint", joint, names))
        if isinstance(joint, str)
        else checks.count(f"A joint of sensor {sensor.name!r}", joint, 0, model.njnt - 1)
        for joint in sensor.joints
    ]


def _with_declared(model: mujoco.MjModel, i: int, sensor: Sensor) -> Sensor:
    sensor = sensor.degraded(float(model.sensor_delay[i]), float(model.sensor_noise[i]))
    period, phase = model.sensor_interval[i]
    if period > 0 and sensor.rate_hz is None:
        return dataclasses.replace(sensor, rate_hz=1 / period, phase=phase % period)
    return sensor


def default_sensors(model: mujoco.MjModel) -> tuple[Sensor, ...]:
    """The MJCF's sensors that declare noise or timing, and ideal ones for the rest."""
    declared = (
        (model.sensor_noise > 0) | (model.sensor_delay > 0) | (model.sensor_interval[:, 0] > 0)
    )
    sensors = []
    covered = set()
    for i in np.flatnonzero(declared).tolist():
        if not model.sensor(i).name:
            raise ValueError(
                f"The model's {sensor_kind(model, i)} sensor declares noise or timing. Give it a "
                "name."
            )
        sensors.append(Sensor(model.sensor(i).name))
        covered.add((_JOINT_SENSORS.get(sensor_kind(model, i)), model.sensor_objid[i]))
    for source in ("qvel", "qpos"):
        if rest := [j for j in range(model.njnt) if (source, j) not in covered]:
            sensors.insert(0, Sensor(source, None if len(rest) == model.njnt else rest))
    return tuple(sensors)
