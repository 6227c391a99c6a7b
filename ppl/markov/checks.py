"""Matrices, distributions and states given by a user, checked and copied to float64."""

from numbers import Integral
from typing import Any

import numpy as np

from ppl.errors import ModelError

SUM_TOLERANCE = 1e-5
"""Wide enough for float32, and for probabilities written to six or seven decimals."""


def check_weights(what: str, value: Any) -> np.ndarray:
    """A fresh array of finite numbers, none of them negative."""
    try:
        array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if array.dtype.kind == "c":
            raise TypeError("it is complex")
        array = array.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{what} must be a rectangular array of real numbers: {error}") from None
    faults = {"NaN": np.isnan(array), "infinite": np.isinf(array), "negative": array < 0}
    for fault, wrong in faults.items():
        if len(places := np.argwhere(wrong)):
            raise ModelError(
                f"{what} is {fault} at {places[0].tolist()}. "
                "Its entries must be finite and at least 0."
            )
    return array


def check_matrix(what: str, value: Any) -> np.ndarray:
    """A fresh stochastic matrix, whose rows sum to 1 in float64."""
    matrix = check_weights(what, value)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ModelError(
            f"{what} must be square, with at least one state, but has shape {matrix.shape}."
        )
    if hasattr(value, "columns") and hasattr(value, "index"):
        rows, columns = list(value.index), list(value.columns)
        if rows != columns and set(rows) == set(columns):
            raise ModelError(
                f"{what} lists its states in one order down the rows and in another along the "
                "columns. Pass `frame[frame.index]`."
            )
    totals = matrix.sum(axis=1)
    if len(wrong := np.flatnonzero(abs(totals - 1) > SUM_TOLERANCE)):
        advice = (
            "Its columns do sum to 1: pass its transpose."
            if np.all(abs(matrix.sum(axis=0) - 1) <= SUM_TOLERANCE)
            else "If it holds counts or rounded values, divide each row by its sum."
        )
        raise ModelError(
            f"{what} must have rows that sum to 1, but row {wrong[0]} sums to "
            f"{totals[wrong[0]]:.8g}. {advice}"
        )
    inexact = abs(totals - 1) > 1e-15  # The other rows keep the very numbers that were given.
    matrix[inexact] /= totals[inexact, None]
    return matrix


def check_state(name: str, value: Any, states: int) -> int:
    number = np.asarray(value).item() if getattr(value, "shape", None) == () else value
    if (
        isinstance(number, bool)
        or not isinstance(number, Integral)
        or int(number) not in range(states)
    ):
        raise ModelError(f"`{name}` must be a state number from 0 to {states - 1}, not {value!r}.")
    return int(number)


def check_vector(name: str, value: Any, states: int) -> np.ndarray:
    """One weight for each state."""
    vector = check_weights(f"`{name}`", value)
    if vector.shape != (states,):
        raise ModelError(
            f"`{name}` must have one entry for each state, so shape ({states},), "
            f"but has shape {vector.shape}."
        )
    return vector


def check_distribution(name: str, value: Any, states: int) -> np.ndarray:
    """A probability vector. A state number stands for certainty of that state."""
    if np.isscalar(value) or getattr(value, "shape", None) == ():
        return np.eye(1, states, check_state(name, value, states))[0]
    vector = check_vector(name, value, states)
    if abs(vector.sum() - 1) > SUM_TOLERANCE:
        raise ModelError(f"`{name}` must sum to 1, but sums to {vector.sum():.8g}.")
    return vector / vector.sum()
