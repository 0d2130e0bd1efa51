"""`mjx` and `warp` against `cpu`. They run on whatever JAX finds, which may be the CPU."""

import pickle

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import holdstep
from holdstep import Dynamics, Sensor, parts
from holdstep.physics import kernels
from holdstep.physics.device_flow import DeviceFlow
from holdstep.physics.refusals import refusal
from tests.force_models import (
    C_ONLY,
    FORCES,
    differenced_qderiv,
    random_states,
    relative_error,
    tree,
)
from tests.helpers import (
    SPINNER,
    custom,
    make,
    model_of,
    needs_warp,
    python,
    random_actions,
    run,
    slider_xml,
)
from tests.test_dynamics import RESTING_BALL

ROUGH = {
    "sensors": [
        Sensor(
            "qpos",
            delay=(0.01, 0.05),
            rate_hz=70,
            jitter=0.03,
            dropout=0.1,
            bandwidth_hz=40,
            noise=0.002,
            bias=0.001,
            drift=0.001,
            scale_error=0.01,
        ),
    ],
    "action_delay": 0.013,
    "action_jitter": 0.01,
    "action_dropout": 0.1,
    "randomize": {
        "mass": (0.9, 1.1),
        "payload": (0, 0.1),
        "damping": (0.5, 2),
        "gains": (0.9, 1.1),
        "pushes": (1, 2),
    },
    "episode_seconds": 0.2,
}


def assert_agree(build, backend, ticks, tolerance, scale=0.3, **options):
    reference, envs = build(backend="cpu"), build(backend=backend)
    actions = random_actions(reference, ticks, scale)
    expected, got = run(reference, actions, **options), run(envs, actions, **options)
    assert got["obs"].dtype == np.float64
    for key in expected.keys() & {"obs", "true_obs", "qDeriv"}:
        np.testing.assert_allclose(got[key], expected[key], atol=tolerance, rtol=tolerance)
    for name in expected["readings"]:
        np.testing.assert_allclose(
            got["readings"][name], expected["readings"][name], atol=tolerance, rtol=tolerance
        )
    return envs, actions


@pytest.mark.parametrize("estimator", ["low_pass", "kalman", "ekf"])
def test_mjx_gives_cpus_readings_and_estimates_through_autoresets(estimator):
    envs, actions = assert_agree(
        lambda **k: make("CartPole", 3, estimator=estimator, **ROUGH, **k), "mjx", 25, 5e-4
    )
    if estimator == "low_pass":
        twin = pickle.loads(pickle.dumps(envs))
        np.testing.assert_array_equal(twin.step(actions[0])[0], envs.step(actions[0])[0])


def test_mjx_has_cpus_contacts_with_randomised_masses():
    keywords = {
        "randomize": {"mass": (0.5, 2), "friction": (0.5, 1)},
        "sensor_delay": 0.007,
        "qderiv": True,
    }
    with jax.enable_x64(True):
        assert_agree(lambda **k: make("HalfCheetah", 2, **keywords, **k), "mjx", 8, 1e-5)
    assert not jax.config.jax_enable_x64


def test_leg_odometry_runs_inside_the_compiled_step():
    hopper = """<mujoco><option timestep="0.004" integrator="implicitfast"/><worldbody><geom type="plane" size="1 1 1"/>
    <body pos="0 0 0.249"><freejoint/><inertial pos="0 0 0" mass="2" diaginertia=".5 .5 .5"/><site name="imu"/>
    <body><joint name="leg" type="slide" axis="0 0 1" damping="20"/><geom size="0.05" pos="0 0 -0.2"/></body></body></worldbody>
    <actuator><position joint="leg" kp="900" ctrlrange="-.02 .02"/></actuator>
    <sensor><gyro name="gyro" site="imu"/><accelerometer name="accelerometer" site="imu"/></sensor></mujoco>"""
    sensors = [
        Sensor("qpos", ["leg"]),
        parts.gyro(rate_hz=250, resolution=0),
        parts.accelerometer(rate_hz=250, resolution=0),
    ]
    assert_agree(
        lambda **k: custom(hopper, 2, sensors=sensors, estimator="leg_odometry", **k),
        "mjx",
        6,
        2e-3,
    )


def test_imu_runs_inside_the_compiled_step():
    sensors = [parts.gyro(delay=0.003, resolution=0), parts.accelerometer(resolution=0)]
    assert_agree(
        lambda **k: custom(
            SPINNER.replace(' gravity="0 0 0"', ""), 2, sensors=sensors, estimator="imu", **k
        ),
        "mjx",
        6,
        1e-4,
        qvel=[0, 0, 0, 1, 2, 3],
    )


@pytest.mark.parametrize("backend", ["mjx", pytest.param("warp", marks=needs_warp)])
def test_mjcf_timing_is_honoured_and_divergence_is_caught(backend):
    xml = slider_xml(
        40,
        "Euler",
        '<jointpos name="p" joint="x" noise="0.01" delay="0.007" interval="0.03" nsample="2"/>',
        'delay="0.005" nsample="1"',
    )
    envs, actions = assert_agree(
        lambda **k: custom(xml, 3, estimator="observer", **k), backend, 10, 1e-5
    )
    envs.reset(options={"qvel": [[0], [5e9], [0]], "qpos": [[0], [9e9], [0]]})
    obs, reward, terminated, _, info = envs.step(actions[0])
    assert info["diverged"].tolist() == terminated.tolist() == [False, True, False]
    assert np.isfinite([*obs.ravel(), *reward]).all()


@needs_warp
def test_warp_sizes_its_contacts_for_the_batch_and_raises_on_overflow():
    balls = "".join(f'<geom size="0.1" pos="{x} {y} 0"/>' for x in (0, 1) for y in (0, 1))
    table = f'<mujoco><worldbody><geom type="plane" size="1 1 1"/><body pos="0 0 0.099"><freejoint/>{balls}</body></worldbody></mujoco>'
    assert_agree(lambda **k: custom(table, 64, **k), "warp", 3, 1e-4)
    cramped = table.replace(
        "</mujoco>", '<custom><numeric name="contacts_per_env" data="1"/></custom></mujoco>'
    )
    with pytest.raises(Exception, match="contacts_per_env"):
        run(custom(cramped, 64, backend="warp"), 1)


@needs_warp
def test_warp_prints_nothing_and_has_no_callback_that_would_keep_it_from_the_cache(mjcf, capfd):
    xml = RESTING_BALL.replace("<mujoco>", '<mujoco><option iterations="1"/><custom><text name="warp_graph_mode" data="NONE"/></custom>')  # fmt: skip
    fenv = holdstep.make_functional("holdstep/Custom-v0", 2, "warp", model=mjcf(xml))
    state, _ = fenv.reset(0)
    action = jnp.zeros((2, *fenv.single_action_space.shape))
    jax.block_until_ready(fenv.step(state, action))
    assert "debug_callback" not in str(jax.make_jaxpr(fenv.step)(state, action))
    assert "iterations" not in capfd.readouterr().out
    assert fenv.tick.engine.placed_for(2)[0].opt._impl.graph_mode.name == "NONE"


def test_a_sparse_reset_computes_an_eighth_of_the_rows_at_a_time_and_gives_all_that_are_asked():
    sizes = []

    def doubled(rows):
        sizes.append(len(rows["x"]))
        return {"x": 2 * rows["x"], "empty": rows["empty"]}

    sparsely = jax.jit(lambda mask, rows, old: DeviceFlow().sparsely(mask, doubled, rows, old))
    rng = np.random.default_rng(0)
    for share in (0, 0.02, 0.3, 1):
        mask = rng.random(96) < share
        new, old = ({"x": x, "empty": x[:, :0]} for x in rng.integers(99, size=(2, 96, 3)))
        expected = np.where(mask[:, None], 2 * new["x"], old["x"])
        np.testing.assert_array_equal(sparsely(mask, new, old)["x"], expected)
    assert sizes == [12]


def test_mjx_restarts_a_batch_with_derived_fields_as_cpu_does():
    keywords = {"episode_seconds": 0.06, "sensor_delay": 0.01, "randomize": {"mass": (0.9, 1.1)}}
    assert_agree(lambda **k: make("Reacher", 32, **keywords, **k), "mjx", 9, 1e-4)


def test_the_functional_env_scans_with_no_transfer_and_no_recompilation():
    keywords = {"sensor_delay": 0.007, "sensor_noise": 0.01, "episode_seconds": 0.1, "qderiv": True}
    fenv = holdstep.make_functional("holdstep/CartPole-v0", num_envs=4, **keywords)
    reference = make("CartPole", 4, autoreset_mode="SameStep", **keywords)
    actions = random_actions(reference, 12).astype(np.float32)
    rollout = jax.jit(lambda key, actions: jax.lax.scan(fenv.step, fenv.reset(key)[0], actions)[1])
    rollout(jax.random.key(1), jnp.asarray(actions))
    key, on_device = jax.random.key(9), jnp.asarray(actions)
    with jax.transfer_guard("disallow"), jax.no_tracing(True):
        steps = rollout(key, on_device)
    assert "callback" not in str(jax.make_jaxpr(rollout)(key, on_device))
    np.testing.assert_allclose(steps.obs, run(reference, actions, seed=9)["obs"][1:], atol=1e-4)
    assert steps.truncated[:, 0].nonzero()[0].tolist() == [4, 9]
    assert (steps.info["final_obs"][4] != steps.obs[4]).all() and steps.info["qDeriv"].shape == (
        12,
        4,
        2,
        2,
    )

    state, _ = fenv.reset(9)
    state, step = fenv.step(state, on_device[0])
    np.testing.assert_allclose(step.obs, steps.obs[0], atol=1e-6)
    with jax.no_tracing(True):
        fenv.step(fenv.step(state, actions[1])[0], actions[2])
        fenv.step(fenv.reset(10)[0], actions[2])
    with pytest.raises(ValueError, match=r"\(4, 1\)"):
        fenv.step(state, jnp.zeros(4))
    assert fenv.step(state, jnp.full((4, 1), jnp.nan))[1].info["diverged"].all()


def test_a_vector_env_compiles_once_for_all_steps_resets_and_seeds():
    envs = custom(n=2, backend="mjx", episode_seconds=0.04, sensor_delay=0.003)
    run(envs, 1)
    with jax.no_tracing(True):
        assert run(envs, 7, seed=123)["age"]["qpos"][:, 0] == pytest.approx(
            [0, 0.003, 0.003] * 2 + [0, 0.003]
        )


@pytest.mark.parametrize("force", FORCES)
def test_qderiv_on_mjx_is_the_derivative_of_mujocos_force(force):
    model = model_of(FORCES[force])
    states = random_states(model, 4)
    expected = np.array([differenced_qderiv(model, *state) for state in zip(*states, strict=True)])
    assert relative_error(Dynamics(model, backend="mjx").qderiv(*states), expected) < 1e-3


def test_dynamics_on_mjx_works_inside_vmap_and_agrees_in_float64():
    model = model_of(
        tree('<position joint="a" kp="5" kv="0.7" ctrlrange="-1 1"/>', joint='damping="3"')
    )
    reference, states = Dynamics(model, 3), random_states(model, 2)
    states[2][0] = 1  # exactly at the limit
    with jax.enable_x64(True):
        dynamics = Dynamics(model, 3, "mjx")
        assert (
            relative_error(
                jax.jit(jax.vmap(lambda *s: dynamics.qderiv(*s, bias=False)))(*states),
                reference.qderiv(*states, bias=False),
            )
            < 1e-9
        )
        for got, expected in zip(
            dynamics.linearize(*states), reference.linearize(*states), strict=True
        ):
            np.testing.assert_allclose(got, expected, atol=1e-7)
        np.testing.assert_allclose(
            dynamics.step(*states).qvel, reference.step(*states).qvel, atol=1e-10
        )
        motion = (*states[:2], states[1])
        np.testing.assert_allclose(
            dynamics.inverse(*motion, discrete=True),
            reference.inverse(*motion, discrete=True),
            atol=1e-9,
        )
        assert abs(dynamics.force_residual(*states)).max() < 1e-9


@pytest.mark.parametrize("xml", [SPINNER, RESTING_BALL], ids=["no spin", "resting contact"])
def test_linearize_on_mjx_is_right_where_autodiff_is_known_to_fail(xml):
    model = model_of(xml)
    state = (model.qpos0, np.zeros(model.nv), [])
    with jax.enable_x64(True):
        got = Dynamics(model, 4, "mjx").linearize(*state)[0]
    np.testing.assert_allclose(got, Dynamics(model, 4).linearize(*state)[0], atol=1e-5, rtol=1e-5)


IMPLICITFAST = 'integrator="implicitfast"'


@pytest.mark.parametrize(
    ("xml", "feature"),
    [
        *((xml, name) for name, xml in C_ONLY.items()),
        (tree(option='integrator="implicit"'), "IMPLICIT"),
        (tree(option='solver="PGS"'), "PGS"),
        (tree(option=f'{IMPLICITFAST} density="1"'), "fluid"),
        (tree(option=IMPLICITFAST, fork='damping="1"'), "across branches"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_mjx_refuses_what_it_would_simulate_differently(xml, feature):
    assert feature in refusal(model_of(xml), "mjx")
    with pytest.raises(ValueError, match=feature):
        Dynamics(model_of(xml), backend="mjx")


@pytest.mark.filterwarnings("ignore:.*PGS")
def test_a_gpu_and_its_settings_go_to_the_models_that_it_can_run(monkeypatch, tmp_path):
    from holdstep.storage.setups import EnvSetup
    from holdstep.train.training import _start

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    runs = {
        task: _start(tmp_path / task, EnvSetup(task), "ppo-jax", 0, {}).manifest
        for task in ("Humanoid", "FlexCarry")
    }
    chosen = [(run["backend"], run["settings"]["steps"]) for run in runs.values()]
    assert chosen == [("mjx", 40_000_000), ("cpu", 200_000)]


def test_auto_takes_a_device_only_for_a_large_supported_batch_on_a_gpu(monkeypatch):
    def chosen(task, n):
        return make(task, n, backend="auto").unwrapped.backend

    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert chosen("CartPole", 4096) == "simd"
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert [chosen("CartPole", 4096), chosen("CartPole", 16), chosen("FlexCarry", 1024)] == [
        "mjx",
        "simd",
        "cpu",
    ]


def test_auto_swaps_the_humanoids_solver_only_where_that_gains_it_simd(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(kernels, "compiler_refusal", lambda *_, **__: None)  # it takes a minute
    with pytest.warns(UserWarning, match="PGS"):
        assert make("Humanoid", 16, backend="auto").unwrapped.backend == "simd"
    few = make("Humanoid", 2, backend="auto").unwrapped
    assert (few.backend, few.model.opt.solver) == ("cpu", int(mujoco.mjtSolver.mjSOL_PGS))


def test_a_second_process_reuses_the_compiled_step_and_prints_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    code = f"""
        import sys
        sys.modules["warp"] = None
        import gymnasium as gym, jax, mujoco
        misses = []
        jax.monitoring.register_event_listener(lambda name, **_: misses.append(name.endswith("cache_misses")))
        envs = gym.make_vec("holdstep:holdstep/Custom-v0", 2, backend="mjx", model=mujoco.MjModel.from_xml_string({slider_xml(0, "Euler")!r}))
        envs.reset(seed=0)
        envs.step(envs.action_space.sample())
        print(sum(misses))
    """
    assert int(python(code).stdout) > 0
    assert python(code).stdout == "0\n"


def test_float64_and_float32_can_take_turns_in_one_process():
    dynamics = Dynamics(model_of(slider_xml(stiffness=4)), 50, "mjx")
    for wide, tolerance in ((True, 1e-10), (False, 1e-5), (True, 1e-10)):
        with jax.enable_x64(wide):
            assert float(dynamics.step([1], [0], [0]).qpos[0]) == pytest.approx(
                np.cos(0.2), abs=tolerance
            )


def test_closed_chains_on_mjx_have_mujocos_coriolis_term():
    welded = """<mujoco><worldbody><body name="a"><joint type="ball"/><geom type="box" size=".1 .2 .3"/></body>
    <body name="b" pos=".5 0 0"><freejoint/><geom type="box" size=".1 .1 .2"/></body></worldbody>
    <equality><weld body1="a" body2="b"/></equality></mujoco>"""
    with jax.enable_x64(True):
        for model in (make("FourBar").unwrapped.model, model_of(welded)):
            qpos, qvel, ctrl, _ = random_states(model, 3, spread=0.01)
            got, expected = (
                Dynamics(model, 3, name).step(qpos, 100 * qvel, ctrl) for name in ("mjx", "cpu")
            )
            np.testing.assert_allclose(got.qvel, expected.qvel, atol=1e-6)
