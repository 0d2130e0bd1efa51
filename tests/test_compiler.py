"""The compiler against JAX itself: each primitive, and seeded random programs."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from holdstep.compiler import cache, guards, kernel, lowering
from holdstep.compiler.algebra import RULES_OF_ARRAYS
from holdstep.compiler.building import build
from holdstep.compiler.elementwise import RULES
from holdstep.compiler.graph import Unsupported
from holdstep.compiler.kernel import Kernel
from holdstep.compiler.program import Frame, copying
from holdstep.compiler.staging import Staged, on_host

ROWS = 21  # no multiple of any number of lanes
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, ROWS, 4, 3)).astype(np.float32)
INTS = RNG.integers(-(2**31), 2**31, (ROWS, 6)).astype(np.int32)
SMALL = RNG.integers(-2, 6, (ROWS, 6)).astype(np.int32)
INTS[0], SMALL[0] = -(2**31), [-1, 0, 31, 32, 40, 1]
BITS = INTS.view(np.uint32)
FLAGS = RNG.random((2, ROWS, 5)) < 0.5


def compare(function, *rows, tolerance=3e-6, lanes=None):
    def flat(*arguments):
        return jax.tree.leaves(function(*arguments))

    results = Kernel(build(flat, [x[0] for x in rows], lanes=lanes))(*rows)
    expected = jax.jit(lambda *xs: lax.map(lambda row: flat(*row), xs))(*rows)
    for k, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        error = tolerance * (theirs.dtype.kind == "f")
        np.testing.assert_allclose(
            ours[:, 0], np.array(theirs, float), error, error, err_msg=f"result {k}"
        )
    return results


def call_each(names, *xs):
    return [getattr(lax, name)(*xs) for name in names.split()]


ORDER = "add sub mul max min lt le gt ge eq ne div rem"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
SHIFTS = "shift_left shift_right_logical shift_right_arithmetic"
ANYWHERE = "neg abs sign floor ceil round sin cos atan tanh exp expm1 logistic square is_finite"
INDEX = np.array([2, 0, 2, 7])

CASES = {
    "floats": (lambda x, y: call_each(ORDER + " atan2", x, y) + call_each(ANYWHERE, x), X, Y),
    "positives": (lambda x: [*call_each("sqrt rsqrt log log1p", x), x**1.7, x**3, x**-2, x**2.0], abs(X) + 0.01),
    "fractions": (lambda x: [*call_each("asin acos tan", x), jnp.rint(jnp.floor(9 * x) / 2)], np.tanh(X)),
    "many turns": (lambda x: call_each("sin cos", x), 1000 * X),
    "not a number": (lambda x, y: [f(x, jnp.sqrt(y)) for f in (jnp.maximum, jnp.minimum)] + [jnp.log1p(abs(x) * np.inf)], X, Y),
    "clamp": (lambda x, y: lax.clamp(-abs(y), x, 0.5 + abs(y)), X, Y),
    "integers": (lambda a, b: call_each(f"{ORDER} {BITWISE} {SHIFTS}", a, b), INTS, SMALL),
    "unsigned": (lambda a, b: call_each(f"{ORDER} {BITWISE} {SHIFTS}", a, b), BITS, SMALL.view(np.uint32)),
    "one integer": (lambda a: [*call_each("neg abs sign bitwise_not", a), a * -3 + 7, a // 5, a % 5], INTS),
    "booleans": (lambda a, b: [*call_each(f"{BITWISE} eq ne max min", a, b), ~a, a.all(), a.any(), a @ b], *FLAGS),
    "conversions": (
        lambda x, a, b: [v.astype(kind) for v in (9 * x, a, b, a.astype("u4")) for kind in ("f4", "i4", "u4", bool)],
        X, SMALL, FLAGS[0],
    ),
    "selection": (lambda x, y, a: [jnp.where(x > y, x, 0), lax.select_n(a[0] % 3, x, y, -x)], X, Y, SMALL),
    "moves": (
        lambda x: [
            x.T.reshape(2, 6)[:, ::-2], x[1:, None], jnp.tile(x, (2, 1, 2)), jnp.stack([x, -x], 1), jnp.split(x, [1]),
            jnp.unstack(x), lax.pad(x, 7.0, [(1, -1, 1), (-1, 2, 0)]), x[0] + jnp.arange(3), jnp.tril(x), x[1, 2],
        ],
        X,
    ),
    "reductions": (
        lambda x: [f(x, axis=a) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.argmin, jnp.argmax) for a in (0, None)],
        X,
    ),
    "running": (
        lambda x: [f(x, 1, back) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin) for back in (False, True)],
        X,
    ),
    "sorting": (lambda x, a: [jnp.sort(x, 0), jnp.argsort(a), lax.top_k(a, 3), lax.top_k(x, 2)], X, SMALL),
    "fixed indices": (
        lambda x, y: [
            x[INDEX], x.at[INDEX].get(mode="fill", fill_value=5), x.at[INDEX].add(y), x.at[INDEX, 1].multiply(y[:, 0]),
            x.at[INDEX[1:]].set(y[1:]), x.at[INDEX].max(y, mode="clip"), x.at[INDEX].min(y),
        ],
        X, Y,
    ),
    "indices at run time": (
        lambda x, y, a: [
            x[a], x[a[0], a[1]], x.at[a].get(mode="fill"), jnp.take_along_axis(x, a[:4, None], 1), x.at[a[:4]].add(y),
            x.at[a[0], a[1]].set(9), lax.dynamic_slice(x, a[:2], (2, 2)), lax.dynamic_update_slice(x, y[:2, :1], a[:2]),
            jax.vmap(lambda row, k: row.at[k].add(1))(x, a[:4]),
        ],
        X, Y, SMALL,
    ),
    "products": (
        lambda x, y: [
            x @ y.T, jnp.einsum("bi,bj->bij", x, y), (x.T * y[:, 0] * (y[:, 1] > 0)) @ x, (-x.T * y.T) @ x,
            (x.T * y[:, 0] * np.array([[1], [-1], [1]])) @ x,
        ],
        X, Y,
    ),
    "cholesky": (
        lambda x, y: [jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(x @ x.T + 2 * jnp.eye(4), lower), y) for lower in (False, True)],
        X, Y,
    ),
    "solving from the right": (
        lambda x, y: [lax.linalg.triangular_solve(x[:3] + 9 * jnp.eye(3), y, lower=a, transpose_a=b) for a in (False, True) for b in (False, True)],
        X, Y,
    ),
    "bits": (lambda x, y: [jnp.copysign(x, y), jnp.hypot(x, y)], X, Y),
    "derivatives": (jax.grad(lambda x: (jnp.sin(x) * jnp.tanh(x)).sum()), X),
    "branches": (lambda x, a: lax.switch(a[0], [jnp.sin, jnp.abs, lambda x: 2 * x], x), X, SMALL),
    "scan": (lambda x: [lax.scan(lambda c, r: (c * r[0] + r, c.sum()), x[0], x, reverse=r) for r in (False, True)], X),
    "loops of other lengths in each lane": (
        lambda x, a: lax.fori_loop(0, a[0], lambda i, s: lax.fori_loop(0, i + a[1], lambda j, t: (t[1] + j, t[0] / 2), s), (x[0], x[1])),
        X, SMALL,
    ),
    "a loop that would not end in the lanes that skip it": (
        lambda a: lax.cond(a[0] > 0, lambda: lax.while_loop(lambda k: k < 50, lambda k: k + a[0], 0), lambda: -1),
        SMALL,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_a_primitive_gives_what_jax_gives(name):
    compare(*CASES[name])


@pytest.mark.parametrize("name", [name for name in CASES if "loop" not in name])
def test_a_primitive_in_64_bits_gives_what_jax_gives(name):
    function, *rows = CASES[name]
    rows = [x.astype({"f": float, "i": np.int64}.get(x.dtype.kind, x.dtype)) for x in rows]

    def flat(*arguments):
        return [x[None] for x in jax.tree.leaves(function(*(x[0] for x in arguments)))]

    frame = Frame(Staged(flat, [x[:1] for x in rows]).compile(4), ROWS)
    for view, x in zip(frame.arguments, rows, strict=True):
        view[...] = x
    frame.run()
    with jax.enable_x64(True):
        expected = jax.jit(lambda *xs: lax.map(lambda row: jax.tree.leaves(function(*row)), xs))(
            *rows
        )
    for ours, theirs in zip(frame.results, expected, strict=True):
        assert ours.dtype == theirs.dtype
        if ours.dtype.kind == "f":
            error = 1e-12 if ours.dtype == float else 3e-6
            np.testing.assert_allclose(ours, theirs, error, error)
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_program_calls_python_between_its_stages_and_carries_its_state(lanes):
    def function(total, x):
        shared = jnp.sin(x)
        (doubled,) = on_host(copying(lambda rows: [2 * rows]), [x[0]], shared[0] + total[0])
        return [total + (doubled * shared[0]).sum(axis=0), shared]

    frame = Frame(Staged(function, [np.zeros((1, 3)), np.zeros((1, 4, 3))], 1).compile(lanes), ROWS)
    frame.arguments[1][...] = X
    shared = np.sin(X.astype(float))
    total = np.zeros((ROWS, 3))
    for _ in range(2):
        frame.run()
        total += (2 * (shared + total[:, None]) * shared).sum(axis=1)
    np.testing.assert_allclose(frame.results[0], total, 1e-12)


def test_every_rule_has_a_case():
    def names(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from names(inner)

    traced = (jax.make_jaxpr(f)(*(x[0] for x in rows)).jaxpr for f, *rows in CASES.values())
    assert {*RULES, *RULES_OF_ARRAYS} - {name for jaxpr in traced for name in names(jaxpr)} == set()


@pytest.mark.parametrize("name", ["floats", "integers", "unsigned", "booleans", "conversions"])
def test_constants_fold_to_what_jax_gives(name):
    function, *rows = CASES[name]
    compare(lambda _: function(*(jnp.asarray(x[0]) for x in rows)), X)


def test_a_large_scan_gives_the_same_as_a_loop(monkeypatch):
    monkeypatch.setattr(lowering, "_LARGEST_UNROLLED", 0)
    compare(lambda x: lax.scan(lambda c, r: (c * r[0] + r, None), x[0], x, reverse=True), X)


def random_program(seed):
    """Masks that are mostly false, their products and sums, and loops that carry them."""

    def program(x, y):
        rng = np.random.default_rng(seed)
        masks = [(x[:, :1] > 1.5), (y[:, 1:2] > 1.2), x[0, 0] < -1]

        def grow(pool, count, depth):
            pool = list(pool)
            for _ in range(count):
                a, b = (pool[k] for k in rng.integers(max(0, len(pool) - 8), len(pool), 2))
                pool.append(options(a, b, depth)[rng.integers(9 + (depth < 2))]())
            return pool

        def options(a, b, depth):
            mask = masks[rng.integers(3)]
            return [
                lambda: a * mask,
                lambda: jnp.where(mask, jnp.cos(a), 0),
                lambda: a * jnp.tanh(b),
                lambda: (a - b) / 2,
                lambda: a @ jnp.tanh(b.T @ a) / 4,
                lambda: a * jnp.sin(b.sum(axis=0)),
                lambda: jnp.maximum(-a, b) / (1 + b * b),
                lambda: a * (x < 0) + b * mask,
                lambda: jnp.where(y > 0, a, b),
                lambda: lax.fori_loop(
                    0, 1 + (y[0] > 0).sum(), lambda _, s: grow(s, 4, depth + 1)[-2:], [a, b]
                )[0],
            ]

        return grow([x, y, x * masks[0], y * masks[0]], 16, 0)[-5::2]

    return program


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_gives_what_jax_gives(seed, monkeypatch):
    monkeypatch.setattr(guards, "LEAST_WORK", 1 + seed % 3 * 6)
    # A loop's body is traced anew each time, so fix the program by tracing it once.
    closed = jax.make_jaxpr(random_program(seed))(X[0], Y[0])
    program = jax.extend.core.jaxpr_as_fun(closed)
    wide = compare(program, X, Y, tolerance=2e-4, lanes=[4, 8, 16][seed // 3 % 3])
    alone = Kernel(build(program, [X[0], Y[0]], lanes=[4, 8, 16][seed // 3 % 3]))
    for row in range(ROWS):  # alone, a row's guards skip what its neighbours made it run
        for one, many in zip(alone(X[row, None], Y[row, None]), wide, strict=True):
            np.testing.assert_array_equal(one[0], many[row])


def test_an_idle_lane_gets_the_same_whether_or_not_a_neighbour_is_active(monkeypatch):
    monkeypatch.setattr(guards, "LEAST_WORK", 1)

    def unit(x, active):
        masked = jnp.where(active, x, 0)
        return [masked / jnp.sqrt((masked**2).sum())]  # 0 / 0 in an idle lane that is not skipped

    run = Kernel(build(unit, [X[0], True]))
    alone, beside = (run(X[:2], np.array([False, other]))[0][0] for other in (False, True))
    np.testing.assert_array_equal(alone, beside)


def test_a_kernel_scans_each_row_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(kernel, "_THREAD_WORK", 1)
    code = build(lambda total, x, gain: [total + gain * x, total], [X[0, 0], X[0, 0], 1.0], 1, 1)
    last, before = Kernel(code)(Y[:, 0], X, Y[:, 1, 0], steps=4, threads=kernel.Threads(3))
    totals = Y[:, :1] + Y[:, 1:2, :1] * np.cumsum(X, axis=1)
    np.testing.assert_allclose(last, totals[:, -1], atol=1e-5)
    np.testing.assert_allclose(before[:, 1:], totals[:, :-1], atol=1e-5)


@pytest.mark.parametrize(
    ("function", "name"),
    [(lax.erf, "operation erf"), (lambda x: x.astype("f2") + 1, "type float16")],
)
def test_what_it_lacks_is_refused_by_name(function, name):
    with pytest.raises(Unsupported, match=name):
        build(lambda x: [function(x).astype("f4")], [X[0]])


def test_the_cache_serves_later_processes_and_mends_a_damaged_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    built = []

    def load():
        monkeypatch.setattr(cache, "_loaded", {})
        doubled = cache.cached(
            [b"twice"], lambda: built.append(1) or build(lambda x: [2 * x], [X[0]])
        )
        np.testing.assert_array_equal(Kernel(doubled)(X)[0][:, 0], 2 * X)
        return len(built)

    assert [load(), load()] == [1, 1]
    (file,) = tmp_path.rglob("*.zip")
    content = bytearray(file.read_bytes())
    content[200] ^= 1
    file.write_bytes(content)
    assert [load(), load()] == [2, 2]


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache.assembled_once("; first")
    (first,) = tmp_path.rglob("*.zip")
    os.utime(first, (0, 0))
    monkeypatch.setattr(cache, "LARGEST", 1.5 * first.stat().st_size)
    cache.assembled_once("; second")
    assert len(list(tmp_path.rglob("*.zip"))) == 1 and not first.exists()
