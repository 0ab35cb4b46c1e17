"""Shrinking a level's mean toward the overall mean, by an amount that the data decide."""

import numpy as np

from nestfit.data.floats import ratio
from nestfit.treatment.training import Sums, Training

LEAST_SMOOTHING = {False: 1e-3, True: 0.5}  # for classes it must keep rates away from 0 and 1
MOST_SMOOTHING = 1e9


def smoothing_of(rows: np.ndarray, means: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Within-level variance over between-level variance: the prior's worth, in rows.

    The last axis runs over levels, and `means` are centred. This is the one-way analysis of
    variance estimate of the intraclass correlation, by the method of moments.
    """
    total = rows.sum(axis=-1, keepdims=True)
    freedom = np.maximum(np.count_nonzero(rows, axis=-1, keepdims=True) - 1, 0)
    between = np.einsum("...l,...l,...l->...", rows, means, means)[..., None]
    squares = np.einsum("...l,...l->...", rows, rows)[..., None]
    repeats = total - ratio(squares, total) - freedom
    repeats = np.where(repeats > 1e-6 * total, repeats, 0)
    share = ratio(ratio(between, variance) - freedom, repeats)
    # Cut off at 0, a weak column would vanish in some folds and not in others. This bends the
    # estimate away from 0 by about its standard error.
    error = np.minimum(ratio(np.sqrt(2 * freedom * ratio(repeats, total)), repeats), 0.25)
    share = np.clip((share + np.hypot(share, error)) / 2, 1 / MOST_SMOOTHING, 1)
    return (1 - share) / share


def shrunk_effects(training: Training, sums: Sums, smoothing: float | None) -> np.ndarray:
    """Each level's best linear unbiased predictor, as a difference from the mean of y."""
    means = ratio(sums.residual, sums.weight)
    means[:, np.count_nonzero(sums.weight, axis=-1) < 2] = 0  # exactly, whatever the rounding
    if smoothing is None:
        least = LEAST_SMOOTHING[training.classes is not None]
        prior = np.maximum(smoothing_of(sums.rows, means, training.variance), least)
        prior[prior > MOST_SMOOTHING / 2] = np.inf
    else:
        prior = np.full(training.variance.shape, max(smoothing, 1e-300))
    means *= sums.rows
    means /= sums.rows + prior
    return means


def on_link_scale(effect: np.ndarray, rate: np.ndarray, least: float = 1e-6) -> np.ndarray:
    """A difference from a class's rate as a log odds ratio, in which no factor is below `least`."""
    odds = np.maximum(1 + ratio(effect, rate), least)
    odds /= np.maximum(1 - ratio(effect, 1 - rate), least)
    return np.log(odds, out=odds)
