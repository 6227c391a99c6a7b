"""Finite chains, against closed forms."""

import pickle
import runpy
from fractions import Fraction
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from exact import Z
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ppl
from ppl.markov import FiniteChain, metropolis_hastings
from ppl.markov.paths import MANY_CHAINS, draw_paths

WEATHER = np.array([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.2, 0.3, 0.5]])
WEATHER_LAW = np.array([21, 13, 12]) / 46
WEATHER_GAP = 0.7 - np.sqrt(0.03)  # The other eigenvalues have sum 0.6 and product 0.06.
LEAKY = [[0.9, 0.1, 0.0], [0.0, 0.5, 0.5], [0.0, 0.25, 0.75]]
RUIN = [[1.0, 0.0, 0.0], [0.3, 0.0, 0.7], [0.0, 0.0, 1.0]]


def staying(moves):
    """The stochastic matrix with these moves, which otherwise stays."""
    moves = np.array(moves, float)
    np.fill_diagonal(moves, 0)
    return moves + np.diag(np.maximum(1 - moves.sum(axis=1), 0))


def birth_death(states, up, down):
    return staying(np.diag(np.ones(states - 1) * up, 1) + np.diag(np.ones(states - 1) * down, -1))


def rotation(states):
    return np.roll(np.eye(states), 1, axis=1)


@st.composite
def irreducible_chains(draw):
    states = draw(st.integers(1, 6))
    generator = np.random.default_rng(draw(st.integers(0, 1000)))
    moves = rotation(states) + (generator.random((states, states)) < 0.4)
    moves *= 10 ** generator.uniform(-draw(st.sampled_from([1, 14])), 0, moves.shape)
    return FiniteChain(moves / moves.sum(axis=1, keepdims=True))


@given(irreducible_chains(), st.integers(0, 40), st.integers(0, 40))
def test_chapman_kolmogorov(chain, m, n):
    assert_allclose(chain.n_step(m) @ chain.n_step(n), chain.n_step(m + n), rtol=1e-11, atol=1e-300)
    power = np.linalg.matrix_power(chain.matrix, n)
    assert_allclose(chain.n_step(n), power, rtol=1e-11, atol=1e-300)
    assert_allclose(chain.forecast(0, n), power[0], rtol=1e-11, atol=1e-300)


@given(irreducible_chains())
def test_a_chain_and_its_reversal_share_a_law(chain):
    law, backward = chain.stationary(), chain.reversed()
    assert chain.is_irreducible()
    assert_allclose(chain.forecast(law, 1), law, rtol=1e-12)
    assert_allclose(law[:, None] * backward.matrix, law * chain.matrix.T, rtol=1e-12)
    assert backward.period() == chain.period()
    assert FiniteChain((chain.matrix + backward.matrix) / 2).is_reversible()


@given(irreducible_chains(), st.lists(st.floats(1e-100, 1e100), min_size=6, max_size=6))
def test_metropolis_hastings_has_its_target_as_its_law(chain, weights):
    target = np.array(weights[: len(chain.matrix)])
    sampler = metropolis_hastings(target, (chain.matrix + chain.reversed().matrix) / 2)
    assert_allclose(sampler.stationary(), target / target.sum(), rtol=1e-11)
    assert sampler.is_reversible()


def test_huge_powers():
    assert_allclose(FiniteChain(WEATHER).n_step(10**18), [WEATHER_LAW] * 3, rtol=1e-14)
    assert_array_equal(FiniteChain(rotation(3)).n_step(10**18), rotation(3))
    assert_allclose(FiniteChain(RUIN).forecast(1, 10**30), [0.3, 0, 0.7])
    slow = FiniteChain(birth_death(2, 1e-18, 1e-18))
    assert_allclose(slow.forecast(0, 10**18)[1], (1 - np.exp(-2)) / 2, rtol=1e-12)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("states", "ratio"), [(5, 0.5), (150, 0.1), (150, 1e-9)])
def test_birth_and_death_closed_forms(states, ratio, shuffled):
    up, down = ratio / 2, 1 / 2
    order = np.random.default_rng(0).permutation(states) if shuffled else np.arange(states)
    chain = FiniteChain(birth_death(states, up, down)[np.ix_(order, order)])
    law = ratio**order * (1 - ratio) / (1 - ratio**states)
    assert_allclose(chain.stationary(), law, rtol=1e-10, atol=1e-307)
    assert chain.is_reversible()
    assert_allclose(chain.reversed().matrix, chain.matrix, rtol=1e-10)
    gap = up + down - 2 * np.sqrt(up * down) * np.cos(np.pi / states)
    assert_allclose(chain.spectral_gap(), gap, rtol=1e-12)


def test_a_dense_irreversible_chain_of_many_states():
    generator = np.random.default_rng(0)
    flows = sum(generator.random() * np.eye(200)[generator.permutation(200)] for _ in range(300))
    law = 10 ** generator.uniform(0, 100, 200)
    chain = FiniteChain(staying(flows / flows[0].sum() / law[:, None]))
    assert_allclose(chain.stationary(), law / law.sum(), rtol=1e-11)
    assert not chain.is_reversible()


def test_nearly_decomposable_chains():
    chain = FiniteChain(birth_death(4, [0.5, 1e-14, 0.5], [0.5, 3e-14, 0.5]))
    assert chain.is_irreducible()
    assert_allclose(chain.stationary(), np.array([3, 3, 1, 1]) / 8, rtol=1e-13)
    assert_allclose(chain.spectral_gap(), 2e-14, atol=1e-15)


@pytest.mark.parametrize("link", [1e-100, 1e-157, 1e-200])
def test_wells_whose_crossing_underflows(link):
    matrix = birth_death(7, [link] * 3 + [0.5] * 3, [0.5] * 3 + [link, link, 3 * link])
    order = [0, 6, 1, 2, 3, 4, 5]
    assert_allclose(FiniteChain(matrix[np.ix_(order, order)]).stationary()[:2], [0.75, 0.25])


def test_a_circulation_among_rare_states_is_seen():
    moves = np.zeros((4, 4))
    moves[1:, 1:] = 0.3 * rotation(3) + 0.2999 * rotation(3).T
    moves[0, 1], moves[1, 0] = 1e-200, 0.1
    assert not FiniteChain(staying(moves)).is_reversible()


def test_a_circulation_is_seen_where_the_law_underflows():
    moves = birth_death(8, 1e-100, 0.5)
    moves[7, 5] = 0.1
    assert not FiniteChain(staying(moves)).is_reversible()


def test_periods():
    chain = FiniteChain(rotation(6))
    assert (chain.period(), chain.spectral_gap(), chain.is_reversible()) == (6, 0, False)
    assert_allclose(chain.stationary(), 1 / 6)
    assert_allclose(chain.reversed().matrix, rotation(6).T)
    for length, period in [(5, 1), (4, 2), (3, 3)]:
        shortcut = rotation(6)
        shortcut[length - 1, 0] = 1e-20
        assert FiniteChain(shortcut).period() == period


def test_transient_states():
    chain = FiniteChain(LEAKY)
    assert_allclose(chain.stationary(), [0, 1 / 3, 2 / 3])
    assert (chain.is_irreducible(), chain.period(), chain.is_reversible()) == (False, 1, True)
    assert_allclose(chain.spectral_gap(), 0.1)


def test_several_closed_classes():
    chain = FiniteChain(RUIN)
    assert (chain.is_irreducible(), chain.period(), chain.spectral_gap()) == (False, 1, 0)


def test_one_state():
    chain = FiniteChain([[1]])
    assert repr(chain) == "<FiniteChain of 1 state>"
    assert chain.is_irreducible() and chain.is_reversible()
    assert (chain.period(), chain.spectral_gap(), chain.stationary().tolist()) == (1, 1, [1])
    assert chain.simulate(0, 2).tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.float32,
        np.asfortranarray,
        jnp.asarray,
        pd.DataFrame,
        scipy.sparse.csr_array,
        scipy.sparse.coo_matrix,
        lambda matrix: matrix.round(7),
    ],
)
def test_kinds_of_input(convert):
    exact = metropolis_hastings([3, 7, 11], np.full((3, 3), 1 / 3)).matrix
    chain = FiniteChain(convert(exact.copy()))
    assert type(chain.matrix) is np.ndarray and chain.matrix.dtype == np.float64
    assert_allclose(chain.matrix.sum(axis=1), 1, rtol=2e-15)
    assert_allclose(chain.stationary(), np.array([3, 7, 11]) / 21, rtol=1e-6)
    assert chain.is_reversible()
    assert chain.simulate(np.int32(1), 3).shape == (1, 4)


def test_a_chain_cannot_be_changed_from_outside():
    source = WEATHER.copy()
    chain = FiniteChain(source)
    source[:] = chain.n_step(1)[:] = chain.stationary()[:] = 0
    assert_array_equal(chain.matrix, WEATHER)
    assert_allclose(chain.stationary(), WEATHER_LAW)
    for each in chain, pickle.loads(pickle.dumps(chain)):
        with pytest.raises(ValueError, match="read-only"):
            each.matrix[0, 0] = 1


@pytest.mark.parametrize(("chains", "steps"), [(1, 300_000), (30_000, 10)])
def test_simulated_moves_have_their_probabilities(chains, steps):
    matrix = np.array([[0.7, 0.3, 0.0], [0.0, 0.4, 0.6], [0.2, 0.3, 0.5]])
    paths = FiniteChain(matrix).simulate(2, steps, chains=chains, seed=0)
    assert paths.shape == (chains, steps + 1) and paths.dtype.kind == "i"
    assert np.all(paths[:, 0] == 2)
    counts = np.bincount((3 * paths[:, :-1] + paths[:, 1:]).ravel()).reshape(3, 3)
    visits = counts.sum(axis=1, keepdims=True)
    assert np.all(abs(counts / visits - matrix) <= Z * np.sqrt(matrix * (1 - matrix) / visits))


def test_a_seed_fixes_each_path_however_many_there_are():
    chain = FiniteChain(WEATHER)
    many = chain.simulate(0, 100, chains=MANY_CHAINS, seed=1)
    assert_array_equal(chain.simulate(0, 100, chains=2, seed=1), many[:2])
    assert len(np.unique(many, axis=0)) == MANY_CHAINS
    assert np.any(chain.simulate(0, 100) != chain.simulate(0, 100))
    assert chain.simulate(1, 0, chains=2).tolist() == [[1], [1]]


@pytest.mark.parametrize("chains", [1, MANY_CHAINS])
def test_extreme_uniforms_make_no_impossible_move(chains):
    matrix = np.tile([0] + [0.1] * 10 + [0], (12, 1))
    paths = draw_paths(matrix, 0, np.tile([0, np.nextafter(1, 0)], (chains, 1)))
    assert paths.tolist() == [[0, 1, 10]] * chains


@pytest.mark.parametrize("target", [[1, 2, 5], [1e-300, 1, 1e300], [1e308, 1.7e308, 5e-324]])
def test_metropolis_hastings_against_rational_arithmetic(target):
    p, q = [Fraction(w) for w in target], [[Fraction(x) for x in row] for row in WEATHER]
    moves = [[min(q[i][j], p[j] * q[j][i] / p[i]) for j in range(3)] for i in range(3)]
    sampler = metropolis_hastings(target, FiniteChain(WEATHER))
    assert_allclose(sampler.matrix, staying(moves), rtol=1e-14)
    assert_allclose(sampler.stationary(), [float(w / sum(p)) for w in p], rtol=1e-12)
    assert sampler.is_reversible()


def test_metropolis_hastings_leaves_zero_weights_and_never_returns():
    sampler = metropolis_hastings([0, 0, 1, 3], birth_death(4, 0.5, 0.5))
    assert_allclose(sampler.matrix, birth_death(4, 0.5, [0.5, 0, 1 / 6]))
    assert_allclose(sampler.stationary(), [0, 0, 0.25, 0.75])


def test_metropolis_hastings_is_reversible_though_moves_underflow():
    target = np.exp(-(np.linspace(0, 39, 200) ** 2) / 2)
    assert metropolis_hastings(target, np.full((200, 200), 1 / 200)).is_reversible()


def test_metropolis_hastings_rejects_one_way_proposals():
    assert_array_equal(metropolis_hastings([1e-300, 1e300, 1], rotation(3)).matrix, np.eye(3))


def test_metropolis_hastings_keeps_a_proposal_that_is_already_balanced():
    flows = np.kron([[0, 1], [1, 0]], [[0.1, 0.7, 0.3], [0.7, 0.9, 0.2], [0.3, 0.2, 0.6]])
    target = flows.sum(axis=1)
    assert metropolis_hastings(target, flows / target[:, None]).period() == 2


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0.5, 0.5]], r"must be square.*shape \(1, 2\)"),
        ([1.0], "must be square"),
        (np.empty((0, 0)), "at least one state"),
        ([[1], [0.5, 0.5]], "rectangular array of real numbers"),
        ([["sun"]], "rectangular array of real numbers"),
        ([[1j]], "it is complex"),
        ([[1.5, -0.5], [0, 1]], r"negative at \[0, 1\]"),
        ([[1, 0], [np.nan, 1]], r"NaN at \[1, 0\]"),
        ([[np.inf]], "infinite"),
        ([[1, 0], [0.33, 0.66]], "row 1 sums to 0.99. .*divide each row"),
        (WEATHER.T, "columns do sum to 1"),
        (pd.DataFrame(WEATHER, index=[*"abc"], columns=[*"acb"]), "in one order"),
    ],
)
def test_a_bad_matrix_is_refused(matrix, message):
    with pytest.raises(ppl.ModelError, match=message):
        FiniteChain(matrix)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (FiniteChain(RUIN).stationary, "not unique.* 2 closed classes.*States 0 and 2"),
        (FiniteChain(RUIN).is_reversible, "not unique"),
        (FiniteChain(RUIN).reversed, "not unique"),
        (FiniteChain(LEAKY).reversed, r"transient states \(`0`\)"),
        (FiniteChain(np.eye(3)[[0, 2, 1]]).period, "periods `1`, `2`"),
        (lambda: FiniteChain(RUIN).forecast(3, 1), "`initial` must be a state number from 0 to 2"),
        (lambda: FiniteChain(RUIN).forecast(1.0, 1), "`initial` must be a state number"),
        (lambda: FiniteChain(RUIN).forecast([1, 0], 1), "one entry for each state"),
        (lambda: FiniteChain(RUIN).forecast([1, 1, 0], 1), "sums to 2"),
        (lambda: FiniteChain(RUIN).simulate(-1, 1), "`start` must be a state number"),
        (lambda: FiniteChain(RUIN).simulate(True, 1), "`start` must be a state number"),
        (lambda: metropolis_hastings([1, 2], WEATHER), "`target` must have one entry"),
        (lambda: metropolis_hastings([1, -2, 1], WEATHER), "`target` is negative"),
        (lambda: metropolis_hastings([0, 0, 0], WEATHER), "0 everywhere"),
        (lambda: metropolis_hastings([1, 1, 1], 2 * WEATHER), "`proposal` must have rows"),
    ],
)
def test_a_question_without_an_answer_is_refused(call, message):
    with pytest.raises(ppl.ModelError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda chain: chain.n_step(-1), "n"),
        (lambda chain: chain.forecast(0, 1.5), "n"),
        (lambda chain: chain.simulate(0, -1), "steps"),
        (lambda chain: chain.simulate(0, 1, chains=0), "chains"),
        (lambda chain: chain.simulate(0, 1, seed=-1), "seed"),
    ],
)
def test_a_bad_count_is_refused(call, name):
    with pytest.raises(ValueError, match=f"`{name}` must be an integer"):
        call(FiniteChain(WEATHER))


def test_the_weather_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "weather.py"))
    assert_allclose(example["stationary"], WEATHER_LAW)
    assert_allclose(example["gap"], WEATHER_GAP)
    assert_allclose(example["forecasts"][:, 2], WEATHER @ WEATHER)
    assert_allclose(example["forecasts"][:, -1], [WEATHER_LAW] * 3, atol=(1 - WEATHER_GAP) ** 10)
    assert (tmp_path / "weather.png").read_bytes().startswith(b"\x89PNG")
