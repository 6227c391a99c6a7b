"""Checks of what analysis claims about a target, each against the target's own log density.

A check yields the name of each kind of claim that it has confirmed.
"""

import itertools
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from on_host import on_host
from scipy import special

from ppl.analysis.affine import affine_subset
from ppl.errors import NotConjugateError
from ppl.inference.conditionals import covariance, gaussian_block, try_derive
from ppl.inference.conditionals.base import Factorising
from ppl.inference.conditionals.enumerated import EnumeratedConditional, finite_range
from ppl.inference.conditionals.gaussian import GaussianConditional, is_unbounded, prove_gaussian
from ppl.inference.conditionals.surrogate import surrogate
from ppl.inference.kernels.centred import centre
from ppl.inference.kernels.scale_mixture import given_variances, laplace_priors
from ppl.inference.reduction import block_coordinates
from ppl.inference.turns import POSITION, trace_pieces
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Point

MAX_STATES = 81


class Case:
    """A target, and points of it that lie far apart."""

    def __init__(self, target, points):
        self.target, self.points = target, points

    @cached_property
    def _summands(self):
        return self.compile(self.target.summands)

    def compile(self, function, *more):
        return on_host(function, self.points[0], *more)

    def joint(self, values, names=None):
        """The sum of the terms that read any of these sites."""
        pairs = zip(self._summands(values), self.target.terms, strict=True)
        terms = [x for x, term in pairs if names is None or term.reads.intersection(names)]
        return -np.inf if -np.inf in terms else sum(terms)

    def crossed(self, names):
        """For each point: it, with these sites at each of the points."""
        return [[p | {name: q[name] for name in names} for q in self.points] for p in self.points]


def scattered(target, rng):
    """A case with two points where the density is not 0, or None if they are hard to find."""
    names = list(target.sites)

    def place(position):
        point = Point({})
        for site, free in zip(target.sites.values(), position, strict=True):
            support = point.evaluate(site.support)
            if support.discrete:
                low, high = support.bounds
                free = low + abs(free) * 7 % jnp.minimum(high - low + 1, 9)
            point.values[site.name] = support.constrain(free)[0]
        return point.values

    noises = [[rng.normal(0, 1.5, target.sites[n].free_shape) for n in names] for _ in range(8)]
    case = Case(target, list(map(on_host(place, noises[0]), noises)))
    case.points = [point for point in case.points if case.joint(point) > -1e5][:2]
    return case if len(case.points) == 2 else None


def assert_close(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(found, expected, tolerance, tolerance, equal_nan=False)


def flat(values, names):
    return np.concatenate([np.ravel(values[name]) for name in names])


def conditionals(case):
    """Every site by itself, the largest normal block, and the groups of discrete sites."""
    target = case.target
    discrete = [name for name, site in target.sites.items() if site.support.discrete]
    blocks = [[name] for name in target.sites], [gaussian_block(target, target.sites)]
    for names in dict.fromkeys(map(tuple, itertools.chain(*blocks, target.groups(discrete)))):
        if names and (conditional := try_derive(target, names)):
            if isinstance(conditional, Factorising):
                yield from _normal_forms(case, names)
            elif names[0] in discrete:
                yield from _discrete(case, names, conditional)
            else:
                yield from _family(case, names[0], conditional)


def _normal_forms(case, names):
    sites, terms = prove_gaussian(case.target, names)
    derived = try_derive(case.target, names)
    yield from _normal(case, names, derived)
    if not isinstance(derived, GaussianConditional):
        yield from _normal(case, names, GaussianConditional(case.target, names))
    elif len(names) > 1 and covariance._cost(sites, terms) < np.inf:
        yield from _normal(case, names, covariance.CovarianceConditional(case.target, sites, terms))


def _normal(case, names, conditional):
    """A draw is affine in its noise, which gives the mean and covariance that it really has."""
    factorise = case.compile(lambda values: conditional.factorise(Point(values)))
    noises = np.eye(conditional.noise_size + 1, conditional.noise_size, -1)
    colour = case.compile(
        lambda values, *rest: conditional.colour(*rest, Point(values)),
        factorise(case.points[0]).factor,
        noises[0],
    )
    size = sum(site.free_size for site in case.target.select(names))
    for points in case.crossed(names):
        factor, log_normaliser, error = factorise(points[0])
        if error >= 1e-4:  # It has said that rounding is at work.
            yield "rounding"
            continue
        mean, *others = (flat(colour(points[0], factor, z), names) for z in noises)
        axes, spreads, _ = np.linalg.svd((others - mean).T)
        for point in points:
            white = (flat(point, names) - mean) @ axes[:, :size] / spreads[:size]
            density = -np.sum(white**2 + np.log(2 * np.pi * spreads[:size] ** 2)) / 2
            assert_close(log_normaliser + density, case.joint(point, names))
        yield type(conditional).__name__


def _family(case, name, conditional):
    def density(values):
        others = {key: x for key, x in values.items() if key != name}
        law = conditional.distribution(name, Point(others))
        return conditional.log_normaliser(Point(others)) + jnp.sum(law.log_prob(values[name]))

    density = case.compile(density)
    for point in itertools.chain(*case.crossed([name])):
        assert_close(density(point), case.joint(point, [name]))
    yield type(conditional).__name__


def _discrete(case, names, conditional):
    sites = case.target.select(names)
    low, counts = finite_range(sites)
    if np.prod(counts, dtype=float) > MAX_STATES:
        return
    ends, point = np.cumsum([site.value.size for site in sites])[:-1], case.points[0]
    states = [zip(sites, np.split(low + k, ends), strict=True) for k in np.ndindex(*counts)]
    points = [point | {site.name: x.reshape(site.shape) for site, x in state} for state in states]
    joint = np.array([case.joint(point, names) for point in points])
    joint = np.nan_to_num(joint, nan=-np.inf, neginf=-np.inf)
    total = special.logsumexp(joint)
    assert_close(case.compile(lambda v: conditional.log_normaliser(Point(v)))(point), total)
    if isinstance(conditional, EnumeratedConditional) and not conditional.coupled:
        table = case.compile(lambda v: jnp.asarray(conditional.log_weights(v).table))(point)
        table = special.log_softmax(table, 0)[:, conditional._component]
        found = [table[k, np.arange(len(counts))].sum() for k in np.ndindex(*counts)]
        assert_close(found, joint - total)
    yield type(conditional).__name__


def integrals(case):
    """A normal block integrated out in two stages, and sums that stand for a normal term's rows."""
    target = case.target
    first, *later = gaussian_block(target, target.sites) or [None]
    if later and (inner := try_derive(target, [first])):
        marginal = target.integrate([first], inner.log_normaliser, 0)
        whole = [first, *later]
        stages = [(marginal, later), (target, whole)]
        if all(try_derive(*stage) for stage in stages):
            ends = [t.integrate(n, try_derive(t, n).log_normaliser, 0) for t, n in stages]
            found = case.compile(lambda values: [end.log_density(values) for end in ends])
            assert_close(*found(case.points[0]))
            yield "two integrals"
    names = list(target.sites)
    reduced = block_coordinates(target, names).target
    if reduced.terms != target.touching(names).terms:
        density = case.compile(reduced.log_density)
        for point in case.points:
            assert_close(density(point), case.joint(point, names))
        yield "sufficient statistics"


def independence(case):
    """The pieces add up to the density, and an element moves only those said to read it."""
    names = list(case.target.sites)
    coordinates = Coordinates(case.target, names)
    pieces, pack = trace_pieces(coordinates), case.compile(coordinates.pack)
    here, there = map(pack, case.points)
    evaluate = on_host(lambda x: pieces.evaluate(Point({POSITION: x})), here)
    jacobian = on_host(lambda x: coordinates.unpack(x, {})[1], here)
    before, reads = evaluate(here), pieces.reads().toarray()
    assert_close(before.sum(), case.joint(case.points[0], names) + jacobian(here))
    for element, moves in enumerate(np.eye(coordinates.size, dtype=bool)):
        for far in (there, here + 1, -here):
            after, kept = evaluate(np.where(moves, far, here)), ~reads[:, element]
            assert_close(after[kept], before[kept], 1e-12)
    for colour in set(colours := pieces.colours()):
        assert reads[:, colours == colour].sum(1).max() <= 1
    components = pieces.components()
    assert all(len(set(components[row])) <= 1 for row in reads)
    yield "independence"


def centring(case):
    changed, steps = centre(case.target, case.target.sites)
    if not steps:
        return
    names = [name for step in steps for name in step.old]

    def forward(values):
        for step in steps:
            values = values | step.forward(values)
        return values

    def backward(values):
        for step in reversed(steps):
            values = values | Point(values).evaluate(step.old)
        return values

    def slopes(values):
        block = [values[name] for name in names]
        moved = jax.jacfwd(lambda x: forward(values | dict(zip(names, x, strict=True))))(block)
        return jnp.block(
            [[x.reshape(values[name].size, -1) for x in moved[name]] for name in names]
        )

    there, back, slopes = map(case.compile, (forward, backward, slopes))
    new = Case(changed, list(map(there, case.points)))
    for point, image in zip(case.points, new.points, strict=True):
        assert_close(flat(back(image), names), flat(point, names))
        assert_close(new.joint(image) + np.linalg.slogdet(slopes(point))[1], case.joint(point))
    yield "centring"
    yield from _largest_block(new)


def scale_mixture(case):
    """The hidden variances, with their prior, add only their own conditional to the joint."""
    if not (laws := laplace_priors(case.target, case.target.sites)):
        return
    changed, rng = given_variances(case.target, laws), np.random.default_rng(0)
    hidden = [site for site in changed.sites.values() if site.name not in case.target.sites]
    drawn = [{site.name: rng.uniform(0.1, 5, site.shape) for site in hidden} for _ in case.points]
    new = Case(changed, [a | b for a, b in zip(case.points, drawn, strict=True)])
    distances = case.compile(
        lambda values: {
            name: abs(law.value - law.parameters["loc"]) / law.parameters["scale"]
            for name, law in Point(values).evaluate(laws).items()
        }
    )
    for point, own in zip(case.points, drawn, strict=True):
        v, d = flat(own, own), flat(distances(point), laws)
        prior, conditional = -v / 2 - np.log(2), d - (d**2 / v + v + np.log(2 * np.pi * v)) / 2
        assert_close(new.joint(point | own) + prior.sum(), case.joint(point) + conditional.sum())
    yield "scale mixture"
    yield from _largest_block(new)


def _largest_block(case):
    names = gaussian_block(case.target, [n for n in case.target.sites if n[0] != "<"])
    if names and (conditional := try_derive(case.target, names)):
        yield from _normal(case, names, conditional)


def whitening(case):
    """Under any pseudo-observations, it is a bijection whose Jacobian is the one stated."""
    sites = [site for site in case.target.sites.values() if is_unbounded(site)]
    means = [term.gaussian[0] for term in case.target.terms if term.gaussian]
    names, rng = (
        [site.name for site in affine_subset(means, sites) or sites],
        np.random.default_rng(0),
    )
    try:
        block = surrogate(case.target, names)
    except NotConjugateError:
        return
    pseudo = block.fit(rng.uniform(0.5, 2, (5, block.rows)), block.blank())
    factorise = case.compile(lambda values: block.factorise(values, pseudo.fixed, pseudo.varying))
    example, noises = factorise(case.points[0]), np.eye(block.size + 1, block.size, -1)
    colour = on_host(block.colour, example, noises[0])
    whiten = case.compile(lambda values, w: block.whiten(w, values, pseudo), example)
    density = case.compile(
        lambda values, *rest: block.log_density(*rest, values), example, noises[0]
    )
    for point in case.points:
        others = point | {name: np.nan * point[name] for name in names}
        if np.isnan((found := factorise(others)).log_volume):
            yield "no surrogate"  # The block then stays put, whatever its value.
            continue
        white = whiten(point, found)
        assert_close(flat(colour(found, white), names), flat(point, names))
        mean, *ends = (flat(colour(found, z), names) for z in noises)
        volume = np.log(np.linalg.svd(ends - mean, compute_uv=False)).sum()
        assert_close(found.log_volume + block._quadratic.log_jacobian, volume)
        assert_close(density(others, found, white) - found.log_volume, case.joint(point, names))
        yield "whitening"


CHECKS = conditionals, integrals, independence, centring, scale_mixture, whitening
