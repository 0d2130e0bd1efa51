"""One motion, written as each kind of log by that format's own library, reads the same."""

import json

import mujoco
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from benchmarks.hidden_robots import ARM
from holdstep.logs.files import read_log

MODEL = mujoco.MjModel.from_xml_string(ARM)
JOINTS = ["pan", "lift", "elbow"]
SHUFFLE = [2, 0, 1]
TIME = np.arange(40) / 50
QPOS, CTRL, GYRO = np.random.default_rng(0).uniform(-1, 1, (3, 40, 3))
EPOCH = 1_700_000_000


def assert_is_the_motion(log, atol=1e-6):
    for name, values in (("ctrl", CTRL), ("qpos", QPOS)):
        stream = log.streams[name]
        np.testing.assert_allclose(stream.time - stream.time[0], TIME, atol=1e-6)
        np.testing.assert_allclose(stream.values, values, atol=atol)


def write_lerobot(folder, scale=1.0, episodes=1):
    names = [f"{JOINTS[k]}.pos" for k in SHUFFLE]
    features = {key: {"names": names} for key in ("action", "observation.state")}
    (folder / "meta").mkdir()
    (folder / "meta" / "info.json").write_text(json.dumps({"features": features}))
    (folder / "data" / "chunk-000").mkdir(parents=True)
    lists = pa.list_(pa.float32())
    columns = {
        "action": pa.array((scale * CTRL[:, SHUFFLE]).tolist() * episodes, lists),
        "observation.state": pa.array((scale * QPOS[:, SHUFFLE]).tolist() * episodes, lists),
        "timestamp": np.tile(TIME, episodes).astype(np.float32),
        "episode_index": np.arange(episodes).repeat(len(TIME)),
        "task": ["push"] * len(TIME) * episodes,
    }
    pq.write_table(pa.table(columns), folder / "data" / "chunk-000" / "file-000.parquet")
    return folder


def write_bag(folder, kind, topics=("/joint_states", "/arm/command", "/imu")):
    store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.LATEST)
    new = {name.rpartition("/")[2]: made for name, made in store.types.items()}
    new["Time"] = store.types["builtin_interfaces/msg/Time"]
    if kind == "ros1":
        writer = rosbag1.Writer(path := folder / "log.bag")
    else:
        plugin = rosbag2.StoragePlugin[kind.upper()]
        writer = rosbag2.Writer(path := folder / "log", version=9, storage_plugin=plugin)
    none = np.zeros(0)
    with writer:
        connections = {}
        for k, time in enumerate(TIME):
            stamp = new["Time"](EPOCH, round(time * 1e9))
            header = new["Header"](*[k] * (kind == "ros1"), stamp, "")
            names = [JOINTS[j] for j in SHUFFLE]
            messages = {
                "/joint_states": new["JointState"](header, names, QPOS[k, SHUFFLE], none, none),
                "/arm/command": new["JointState"](header, JOINTS, CTRL[k], none, none),
                "/imu": new["Imu"](
                    header, new["Quaternion"](0, 0, 0, 1), np.zeros(9),
                    new["Vector3"](*GYRO[k]), np.zeros(9), new["Vector3"](0, 0, 9.8), np.zeros(9),
                ),
                "/chatter": new["String"]("hello"),
            }  # fmt: skip
            for topic in topics:
                message = messages[topic]
                name = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, name, typestore=store)
                serialize = store.serialize_ros1 if kind == "ros1" else store.serialize_cdr
                arrival = EPOCH * 10**9 + round(time * 1e9) + 3_000_000
                writer.write(connections[topic], arrival, serialize(message, name))
    return path


def test_lerobots_parquet_is_matched_by_its_joints_names(tmp_path):
    log = read_log(write_lerobot(tmp_path), MODEL)
    assert_is_the_motion(log)
    assert ["qpos", "elbow", "file-000.parquet: pos_elbow"] in log.mapping(MODEL)


def test_lerobots_degrees_are_named_as_the_doubt_and_can_be_given(tmp_path):
    from holdstep import identify

    write_lerobot(tmp_path, 180 / np.pi)
    with pytest.raises(ValueError, match="--units"):
        identify(tmp_path, mujoco.MjSpec.from_string(ARM))
    assert_is_the_motion(read_log(tmp_path, MODEL, units={"qpos": ["deg"], "ctrl": ["deg"]}))


def test_one_of_several_episodes_must_be_chosen(tmp_path):
    write_lerobot(tmp_path, episodes=3)
    with pytest.raises(ValueError, match="3 recordings.*--episode"):
        read_log(tmp_path, MODEL)
    assert_is_the_motion(read_log(tmp_path, MODEL, episode=2))


@pytest.mark.parametrize("kind", ["ros1", "sqlite3", "mcap"])
def test_a_bag_gives_joints_commands_and_the_imu(tmp_path, kind):
    path = write_bag(tmp_path, kind)
    for given in [path, *path.glob("*.mcap"), *path.glob("*.db3")]:
        log = read_log(given, MODEL)
        assert_is_the_motion(log, 0)
        np.testing.assert_array_equal(log.streams["gyro"].values, GYRO)
        np.testing.assert_allclose(log.streams["qpos"].latency, 0.003, atol=1e-6)


def test_a_bag_of_other_topics_is_refused_with_their_names(tmp_path):
    with pytest.raises(ValueError, match="no topic of JointState.*/chatter"):
        read_log(write_bag(tmp_path, "ros1", ["/chatter"]), MODEL)


@pytest.mark.parametrize("suffix", ["bag", "mcap", "db3", "parquet"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_that_is_cut_short_is_refused_by_name(tmp_path, suffix, share):
    if suffix == "parquet":
        write_lerobot(tmp_path)
    else:
        write_bag(tmp_path, {"bag": "ros1", "mcap": "mcap", "db3": "sqlite3"}[suffix])
    (file,) = tmp_path.rglob(f"*.{suffix}")
    content = file.read_bytes()
    file.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=f"{file.name}: It .* whole"):
        read_log(file, MODEL)


def test_commands_and_states_in_two_files_of_lists_with_stamps_in_microseconds(tmp_path):
    for name, values in (("control", CTRL), ("state", QPOS)):
        rows = [f'{round(1e6 * t)},"{row}"' for t, row in zip(TIME, values.tolist(), strict=True)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["timestamp,positions", *rows]))
    assert_is_the_motion(read_log(tmp_path, MODEL), 0)


def test_two_files_on_different_clocks_are_refused(tmp_path):
    for name, start in (("command", 0), ("state", 1000)):
        rows = np.column_stack([start + TIME, QPOS])
        header = "time,pan,lift,elbow"
        np.savetxt(tmp_path / f"{name}.csv", rows, delimiter=",", header=header, comments="")
    with pytest.raises(ValueError, match="one clock"):
        read_log(tmp_path, MODEL)
