"""The `cuda` backend against JAX and `cpu`: on the GPU if there is one, and else emulated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import holdstep
from holdstep import Dynamics
from holdstep.compiler import ptx
from holdstep.compiler.launch import launch
from holdstep.physics import refusals
from tests.emulated_gpu import emulate
from tests.helpers import make
from tests.test_compiler import CASES, X
from tests.test_devices import ROUGH, assert_agree


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    emulate(monkeypatch, tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_a_primitive_gives_what_jax_gives(gpu, name):
    function, *rows = CASES[name]

    def flat(*arguments):
        return jax.tree.leaves(function(*arguments))

    results = launch(ptx.build(flat, [x[0] for x in rows]), rows)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(lambda *xs: jax.lax.map(lambda row: flat(*row), xs))(*rows)
    for ours, theirs in zip(results, expected, strict=True):
        error = 4e-6 * (theirs.dtype.kind == "f")
        np.testing.assert_allclose(
            np.array(ours[:, 0], float), np.array(theirs, float), error, error
        )


def test_the_series_hold_over_the_whole_range_of_float32(gpu):
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], 2000) * 10 ** rng.uniform(-8, 8, 2000)
    x = np.float32([*x, 0, np.inf, -np.inf, np.nan])

    def functions(xp, x):
        angles = xp.arctan2(x, 1 - xp.tanh(x) * 3), xp.arctan(x), xp.arcsin(xp.clip(x, -1, 1))
        return [xp.exp(x), xp.log(x), xp.tanh(x), xp.clip(x, -9, 9) ** 3.0, *angles]

    results = launch(ptx.build(lambda x: functions(jnp, x), [x[0]]), [x])
    with np.errstate(all="ignore"):
        for ours, theirs in zip(results, functions(np, x.astype(float)), strict=True):
            np.testing.assert_allclose(ours[:, 0], theirs.astype("f4"), 1e-5, 1e-37)


def test_llvm_writes_ptx_that_calls_no_library():
    function = CASES["floats"][0]
    text = ptx.build(lambda x, y: function(x, y), [X[0], X[0]]).machine_code.decode()
    assert ".entry run(" in text and "call" not in text


def test_cuda_gives_cpus_readings_and_estimates_through_autoresets(gpu):
    assert_agree(
        lambda **k: make("CartPole", 35, estimator="observer", **ROUGH, **k), "cuda", 25, 5e-4
    )


def test_cuda_has_cpus_contacts_and_derived_fields(gpu):
    keywords = {"randomize": {"mass": (0.8, 1.2)}, "sensor_delay": 0.007}
    assert_agree(lambda **k: make("SO101Push", 3, **keywords, **k), "cuda", 3, 5e-3)


def test_dynamics_on_cuda_work_inside_vmap(gpu):
    model = make("CartPole").unwrapped.model
    rng = np.random.default_rng(0)
    qpos, qvel = rng.normal(size=(2, 3, 5, 2))
    ctrl = rng.normal(size=(5, 1))
    got = jax.vmap(Dynamics(model, 4, "cuda").step, (0, 0, None))(qpos, qvel, ctrl)
    expected = [Dynamics(model, 4).step(q, v, ctrl).qvel for q, v in zip(qpos, qvel, strict=True)]
    np.testing.assert_allclose(got.qvel, expected, atol=1e-4)


def test_cuda_is_refused_by_name_with_no_gpu(monkeypatch):
    monkeypatch.setattr(refusals, "has_nvidia_gpu", lambda: False)
    with pytest.raises(ValueError, match="no NVIDIA GPU"):
        holdstep.make("CartPole", 2, backend="cuda").reset()
