"""Prediction intervals whose width follows the columns that a row has.

A row that lacks an era's columns gets the width of the trunk's residuals on the new rows, with
those columns blanked. Every interval lies around the model's own prediction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from nestfit.boosting.setup import Present, Setup
from nestfit.data import tables
from nestfit.data.sample import Sample
from nestfit.data.tables import Table
from nestfit.engine.graph import Task
from nestfit.engine.nodes import Node
from nestfit.engine.planned import Crossed, Fit
from nestfit.engine.scope import Scope
from nestfit.stacking.intervals import FEWEST_TO_LEARN, Intervals, Levels, intervals_of

FITTED = 3  # about as many numbers as this are learned from the held-out rows: weights and a level


@dataclass(frozen=True)
class ByColumns:
    """One set of intervals for the rows that have some columns, and another for the rest."""

    present: Node
    having: "Intervals | ByColumns"
    lacking: Intervals

    def bounds(self, value_of: Callable[[Node], np.ndarray], level: Levels) -> np.ndarray:
        has, bounds = value_of(self.present), self.having.bounds(value_of, level)
        if has.dtype == bool and has.all():  # an export's traced row needs both
            return bounds
        has = has[:, None, None] if np.ndim(level) else has[:, None]
        return np.where(has, bounds, self.lacking.bounds(value_of, level))


class NothingHeldOut:
    """Stands in for the intervals of the published recipe, and says why there are none."""

    def bounds(self, value_of: Callable[[Node], np.ndarray], level: Levels) -> NoReturn:
        raise ValueError(
            "Intervals come from held-out predictions, and with both learning_rate and combine "
            'fixed, the branch makes none. Leave one of them at "auto".'
        )


def with_intervals_by_era(
    setup: Setup, scope: Scope, fit: Fit, trunk: Crossed, calibration: Task
) -> Fit:
    """Give a regressor's fit its `intervals_`. `trunk` has the scores before `calibration`."""
    if scope.classes is not None:
        return fit
    if fit.held_out is None:
        return fit.with_attributes(intervals_=NothingHeldOut())
    given, layout, eras = scope.columns(), setup.layout, setup.eras.columns
    intervals = _intervals(scope, fit, fit.held_out)
    for era in reversed(range(len(eras))):
        lacked = [j for columns in eras[era:] for j in columns]
        if era == len(eras) - 1:
            if layout.optional:
                continue
            test, scores = layout.is_like_new, trunk
        else:
            test = Present(layout.missing, tuple(lacked), every=False)
            folds = [(held, _without(scope, each, lacked)) for held, each in trunk.folds]
            scores = scope.gather(folds, trunk.fit)
        kept = scope.at_positions(j for j in range(len(setup.eras.schema.names)) if j not in lacked)
        calibrated = scope.join(calibration, scores)
        lacking = _intervals(kept, fit, calibrated)
        present = scope.combine(test, given.fit).node
        intervals = scope.compute(ByColumns, present, intervals, lacking)
    return fit.with_attributes(intervals_=intervals)


def _intervals(scope: Scope, fit: Fit, held_out: Crossed) -> Task:
    """Plan intervals around the fit's predictions, from the misses of these values."""
    values = scope.compute(_without_optimism, held_out.values, scope.sample_of(held_out.rows))
    return intervals_of(scope, Crossed(fit, held_out.rows, values))


def _without_optimism(held_out: np.ndarray, sample: Sample) -> np.ndarray:
    """Stretch the misses of a blend that was chosen on these few rows, by Akaike's FPE factor."""
    n, y = len(sample.weighted_rows), sample.outcome.matrix
    if not FITTED < n < FEWEST_TO_LEARN:
        return held_out
    factor = np.sqrt((n + FITTED) / (n - FITTED))
    stretched = y + factor * (held_out - y)
    return np.maximum(stretched, held_out / factor) if sample.outcome.loss.log_link else stretched


def _without(scope: Scope, fit: Fit, columns: list[int]) -> Fit:
    """Return the fit that predicts as this one does when these columns are null."""
    given = scope.columns().fit
    return scope.combine(scope.compute(_Blanked, fit.node, given.node, columns), given)


@dataclass(frozen=True)
class _Blanked:
    model: Node
    start: Node
    columns: list[int]

    def __call__(self, X: Table) -> np.ndarray:
        kept = [j for j in range(X.shape[1]) if j not in self.columns]
        nulls = np.full(X.shape[0], -1)
        blanked = tables.from_rows(X, [(kept, slice(None)), (self.columns, nulls)])
        return self.model.predict(blanked, self.start)
