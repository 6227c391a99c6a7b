"""Simulation-based calibration of default fits, on a model for each route through the planner."""

import pytest
from calibration import LEVEL, calibrate
from routes import ROUTES

from ppl.inference.conditionals.gaussian import GaussianConditional
from ppl.inference.kernels.t_mixture import TMixture

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize("route", ROUTES)
def test_default_fits_are_calibrated(route):
    assert (result := calibrate(route, 15)).p > LEVEL, result.worst


def test_draws_that_are_too_wide_fail(monkeypatch):
    colour = GaussianConditional.colour
    monkeypatch.setattr(GaussianConditional, "colour", lambda s, f, z, p: colour(s, f, 1.2 * z, p))
    assert calibrate("exact", 30).p < LEVEL


def test_a_dropped_hastings_term_fails(monkeypatch):
    monkeypatch.setattr(TMixture, "log_density", lambda _, points: 0 * points[0])
    assert calibrate("learnt", 60).p < LEVEL
