"""Several devices and processes, and all that can be shown of a GPU with or without one."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_moments

import ppl
from ppl import distributions as dist
from ppl import inference
from ppl.hardware import Hardware, exact_products
from ppl.inference import (
    HMC,
    NUTS,
    Centred,
    Collapsed,
    Cycle,
    Gibbs,
    Independence,
    Metropolis,
    Mix,
    NonCentred,
    Paired,
    RandomWalk,
    Repeat,
    ScaleMixture,
    Shift,
    Simulated,
    Slice,
    Tempered,
    Whitened,
)
from ppl.inference.chains import Chains, State, stack
from ppl.inference.placement import Placement, Sharded
from ppl.inference.recording import Recording
from ppl.model.structure import jaxpr_structure

X = np.random.default_rng(0).normal(size=(40, 8))
GROUP = np.arange(40) % 5


def groups(y):
    tau = ppl.sample("tau", dist.HalfNormal(1))
    a = ppl.sample("a", dist.Normal(0, tau), shape=5)
    b = ppl.sample("b", dist.Normal(0, 1), shape=8)
    ppl.sample("y", dist.Normal(a[GROUP] + X @ b, 1), obs=y)


def counts():
    tau = ppl.sample("tau", dist.HalfNormal(1))
    a = ppl.sample("a", dist.Normal(0, tau), shape=5)
    ppl.sample("y", dist.Poisson(jnp.exp(a[GROUP])), obs=GROUP)
    ppl.sample("next", dist.Poisson(jnp.exp(a)))


def states():
    rows = ppl.sample("rows", dist.Dirichlet(np.ones((2, 2))))
    path = ppl.sample("path", dist.MarkovChain(np.ones(2) / 2, rows), shape=40)
    z = ppl.sample("z", dist.Bernoulli(ppl.sample("p", dist.Beta(1, 1))), shape=40)
    ppl.factor("neighbours", 0.3 * (z[1:] == z[:-1]).sum())
    ppl.sample("y", dist.Normal(path + z, 1), obs=X[:, 0])


def shrunk():
    z = ppl.sample("z", dist.Normal(), shape=8)
    b = z * ppl.sample("local", dist.HalfNormal(1), shape=8)
    ppl.sample("y", dist.Normal(X @ b + ppl.sample("c", dist.Laplace(0, 1)), 1), obs=X[:, 0])


GROUPS = ppl.Model(groups, X[:, 0])
NORMAL = ppl.Model(lambda: ppl.sample("x", dist.Normal(1, 2), shape=3))
STEPS = Metropolis("b", lambda values: dist.Normal(values["b"], 0.1))
ELEMENTS = [kind("a", elementwise=True) for kind in (RandomWalk, Slice, Independence, Gibbs)]
KERNELS = [
    (GROUPS, Collapsed(Independence("tau"), over=["a", "b"])),
    (GROUPS, Mix(NUTS("tau", "a"), HMC("b"), Repeat(STEPS, 2), Shift("a", against="b"), *ELEMENTS)),
    (GROUPS, Tempered(Cycle(RandomWalk("b"), NonCentred(Slice("tau", "a"), over="a")), [3])),
    (ppl.Model(counts), Simulated(Whitened(Independence("tau"), over=["a"]), "next")),
    (ppl.Model(states), Cycle(Gibbs("rows"), Gibbs("path"), Gibbs("z"), Gibbs("p"))),
    (ppl.Model(shrunk), Cycle(Centred(Paired("local", "z"), "z"), ScaleMixture(Gibbs("c"), "c"))),
]


def fit(model, kernel=None, **options):
    return ppl.infer(model, kernel, **{"seed": 0, "progress": False} | options)


def hand_over(model, kernel, compiler):
    """Trace the model afresh, and give `compiler` the function that runs a chunk of 64 chains."""
    target = model.with_data().target
    transition, sites = kernel.transition(target), target.sites
    values = {name: np.zeros(site.shape, site.value.dtype) for name, site in sites.items()}
    tunings = tuple(update.initial_tuning() for update in transition.updates)
    recording = Recording(list(sites.values()), frozenset(list(sites)[:1]))
    state = State(*stack([(np.zeros(2, np.uint32), values, tunings)] * 64), recording.no_sums(64))
    Chains(transition, state, recording, 1, Placement(jax.devices()[:1]), compiler)


@pytest.mark.thorough
@pytest.mark.parametrize(("model", "kernel"), KERNELS, ids=range(len(KERNELS)))
def test_every_kernel_traced_again_would_reuse_its_executable(model, kernel, x64):
    structures = set()

    def note(function, *examples, rows):
        structures.add(jaxpr_structure(jax.make_jaxpr(function)(*examples).jaxpr))

    for _ in range(2):
        hand_over(model, kernel, note)
    assert len(structures) == 1


def test_new_outcomes_reuse_the_executable_of_chains_in_lockstep(x64):
    structures, kernel = set(), Cycle(Gibbs("a"), Gibbs("b"), Slice("tau"))

    def note(function, *examples, rows):
        structures.add(jaxpr_structure(jax.make_jaxpr(function)(*examples).jaxpr))

    for y in X.T[:2]:
        hand_over(GROUPS.with_data(y=y), kernel, note)
    assert len(structures) == 1


@pytest.mark.thorough
def test_with_a_persistent_cache_a_second_process_compiles_nothing(tmp_path):
    script = (
        "import jax, test_devices as t\n"
        "jax.monitoring.register_event_listener(lambda event, **_: print(event))\n"
        "t.fit(t.GROUPS), t.fit(t.ppl.Model(t.counts))"
    )
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=Path(__file__).parent, env=env, text=True
        )
        for _ in range(2)
    )
    requests = second.count("compile_requests_use_cache")
    assert "cache_misses" in first and second.count("cache_hits") == requests > 0


@pytest.mark.thorough
@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize(("model", "kernel"), KERNELS, ids=range(len(KERNELS)))
def test_every_kernel_lowers_for_cuda_with_no_call_to_the_host(model, kernel, x64):
    modules = []

    def lower(function, *examples, rows):
        leaves, structure = jax.tree.flatten(examples)
        flat = jax.jit(lambda *x: jax.tree.leaves(function(*jax.tree.unflatten(structure, x))))
        modules.append(jax.export.export(flat, platforms=["cuda"])(*leaves).mlir_module())

    with jax.enable_x64(x64), Hardware("gpu", 64).in_force(), exact_products():
        hand_over(model, kernel, lower)
    assert not re.search("callback|lapack|infeed|outfeed", modules[0])
    products = re.findall(r"stablehlo\.dot_general.*xf32>.*", modules[0])
    assert x64 or all("HIGHEST" in product for product in products)
    assert x64 or "f64" not in modules[0]


def test_the_kernels_lowered_are_all_that_there_are():
    named = set(re.findall(r"\w+", repr([kernel for _, kernel in KERNELS])))
    assert set(inference.__all__) - named == {"Kernel"}


def test_the_device_loop_makes_no_implicit_transfer(monkeypatch):
    def guarded(*arguments):
        with jax.transfer_guard("disallow"):
            loop(*arguments)

    loop = Chains._run
    monkeypatch.setattr(Chains, "_run", guarded)
    with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed"):  # The guard can fail.
        fit(NORMAL, RandomWalk("x"), chains=1, devices=jax.devices("cpu")[:1])
    monkeypatch.setattr("ppl.api.infer.place_chains", lambda _: Sharded(jax.devices()[:1]))
    result = fit(NORMAL, RandomWalk("x"), chains=3, draws=5000)
    assert_moments(result["x"], 1, 4)


def launch(function, *arguments, devices):
    """A function of this file, in a new process with so many CPU devices."""
    folders = os.pathsep.join([str(Path(__file__).parent), str(Path(ppl.__file__).parents[1])])
    env = {"PYTHONPATH": folders, "JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    join = "jax.distributed.initialize(*{!r}, coordinator_bind_address={!r}); "
    first = join.format(arguments[:3], arguments[0]) if function is _on_each_host else ""
    script = f"import jax; {first}import test_devices as t; t.{function.__name__}(*{arguments!r})"
    return subprocess.Popen([sys.executable, "-c", script], env=os.environ | env)


def _on_four_devices(path):
    assert jax.device_count() == 4
    sharded = fit(GROUPS, chains=7, draws=2000)
    assert sharded.converged and len(np.unique(sharded["b"][:, -1, 0])) == 7
    np.save(path, sharded["b"])
    for devices in (None, jax.devices()[1:], jax.devices()[2:3]):
        options = {"chains": 5, "devices": devices, "keep": {"x": "moments"}}
        result = fit(NORMAL, RandomWalk("x"), draws=2950, **options).extend(50)
        np.save(f"{path}{len(devices or [])}", result.moments["x"])


@pytest.mark.thorough
def test_four_devices_share_chains_that_do_not_divide_evenly(tmp_path):
    assert launch(_on_four_devices, str(tmp_path / "b"), devices=4).wait() == 0
    sharded, alone = np.load(tmp_path / "b.npy"), fit(GROUPS, draws=20_000)["b"]
    assert_moments(sharded, alone.mean((0, 1)), alone.var((0, 1)))
    # A chain's random numbers are its own, wherever it runs.
    x = fit(NORMAL, RandomWalk("x"), chains=5, draws=3000)["x"]
    for count in (0, 3, 1):
        np.testing.assert_allclose(
            np.load(tmp_path / f"b{count}.npy"), [x.mean((0, 1)), x.var((0, 1))]
        )


def _on_each_host(address, processes, rank, folder):
    assert (jax.device_count(), jax.local_device_count()) == (4, 2)
    options = {"chains": 5, "seed": None, "checkpoint": f"{folder}/run"}
    fit(NORMAL, RandomWalk("x"), draws=2000, **options)
    result = fit(NORMAL, RandomWalk("x"), draws=3000, **options)
    np.savez(f"{folder}/{rank}", x=result["x"], seed=result.seed)
    with pytest.raises(ppl.ModelError, match="Every process"):
        fit(NORMAL, chains=4 + rank)


@pytest.mark.thorough
def test_two_processes_return_one_fit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    children = [launch(_on_each_host, address, 2, k, str(tmp_path), devices=2) for k in (0, 1)]
    try:
        assert [child.wait(280) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
    first, second = (np.load(tmp_path / f"{k}.npz") for k in (0, 1))
    np.testing.assert_array_equal(first["x"], second["x"])
    alone = fit(NORMAL, RandomWalk("x"), chains=5, draws=3000, seed=int(first["seed"]))
    np.testing.assert_allclose(first["x"], alone["x"], atol=1e-6)


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX finds no GPU")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("chains", "draws"), [(4, 5000), (1024, 100)])
@pytest.mark.parametrize("function", [lambda: groups(X[:, 0]), counts, states])
def test_a_gpu_agrees_with_the_cpu(function, chains, draws, dtype):
    model = ppl.Model(function)
    found = fit(model, chains=chains, draws=draws, dtype=dtype)
    expected = fit(model, draws=100_000, devices="cpu", keep=next(iter(found)))
    for name, x in expected.items():
        assert_moments(found[name], x.mean((0, 1)), x.var((0, 1)))
