"""The simpler model that stands in when a table cannot support the method, with a warning.

Without old rows it is the branch alone. If the new rows cannot choose a blend, it is the unweighted
mean of those parts that they can fit, or the calibrated trunk if they can fit none.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from scipy import stats

from nestfit.boosting.method import BRANCH_ATTRIBUTES, boost, calibrate, fill_in_with_trunk
from nestfit.boosting.setup import (
    ALL_ROWS,
    FEWEST_ROWS,
    NESTED_FOLDS,
    OFFSET,
    TRUNK,
    Setup,
    absent_outcomes,
    predicts_otherwise,
)
from nestfit.data import tables
from nestfit.data.names import listed
from nestfit.engine.planned import Crossed, Fit
from nestfit.engine.scope import Scope
from nestfit.exceptions import SimplerModelWarning, TooFewRowsError
from nestfit.folds.separation import count_units
from nestfit.folds.splitting import DEFAULT_FOLDS
from nestfit.learners.stopping import count_events
from nestfit.stacking.intervals import with_intervals

SHIFT_P_VALUE = 0.01


def boost_or_simpler(setup: Setup, scope: Scope) -> Fit:
    """Plan dataset boosting, or the simpler model if the rows do not allow it."""
    new = scope.weighted_rows & setup.new
    if new == scope.weighted_rows and not setup.frozen:
        return _branch_alone(setup, scope)

    # Folds that do not suit the whole table are the caller's error, so they are tried first.
    units, unit_name = count_units(setup.for_parts(scope).where(new).sample)
    can_split = len(new) >= FEWEST_ROWS and units >= NESTED_FOLDS
    if can_split:
        setup.split(setup.for_parts(scope))
    elif scope.sample.groups is not None:
        scope.split()

    if not len(new):
        return _unblended(setup, scope, "No row is new")
    if len(new) < FEWEST_ROWS:
        return _unblended(setup, scope, f"The {len(new)} new rows are too few to split")
    if (~absent_outcomes(scope, new)).sum() < (1 if scope.classes is None else 2):
        return _unblended(setup, scope, f"y is the same in all {len(new):,} new rows")
    if _one_rare_rate(setup, scope):
        return _unblended(setup, scope, "y has too few events to tell the eras apart")
    if can_split:
        with suppress(TooFewRowsError):
            return boost(setup, scope)
    unit_name = "distinct rows" if unit_name == "sample(s)" else unit_name
    reason = f"The new rows have too few {unit_name} ({units}) to hold some out"
    return _unblended(setup, scope, reason, wanted=(OFFSET, ALL_ROWS))


def _one_rare_rate(setup: Setup, scope: Scope) -> bool:
    """Whether events are too few for folds, and fall in the eras as one common rate would.

    Any model that knows a row's era would then take its level from one or two events.
    """
    if setup.frozen or (scope.classes is None and not scope.loss.log_link):
        return False
    sample = scope.where(scope.weighted_rows).sample
    y, is_new = sample.outcome.values, setup.new.mask[scope.weighted_rows.mask]
    events, new_events = count_events(y), count_events(y[is_new])
    if not 0 < events < DEFAULT_FOLDS or new_events >= NESTED_FOLDS:
        return False
    new_share = np.average(is_new, weights=sample.weight)
    return stats.binomtest(new_events, events, new_share).pvalue > SHIFT_P_VALUE


def _branch_alone(setup: Setup, scope: Scope) -> Fit:
    """Plan the model of a table that has no old rows."""
    X, reason = scope.X, "X has no old rows"
    empty = setup.layout.missing.cells(X, range(X.shape[1])).min(axis=0)
    if empty.any() and not setup.layout.new:
        names = listed(compress(tables.column_names(X), empty))
        reason = f"No column of X begins late, and [{names}] are null in every row"
    new = scope.where(setup.new)
    fit = with_intervals(scope, _one_learner(new, "branch", setup.alone), [])
    fit = _reported(setup, scope, fit, ["branch"], reason)
    return fit.with_attributes(branch_=new.fit("branch", setup.alone).model)


def _unblended(setup: Setup, scope: Scope, reason: str, wanted: Sequence[str] = ()) -> Fit:
    """Plan the mean of those `wanted` parts that can be fitted, or else the trunk."""
    old_columns, parts = scope.at_positions(setup.layout.old), {}
    if scores := _old_trunk(setup, scope):
        t = calibrate(scope, scores)
        trunk, model = t.fit, scores.fit.model
        held_out: Crossed | None = _with_old_rows(setup, old_columns, t)
        suits = OFFSET in setup.parts and not predicts_otherwise(setup.offset, scope.loss)
        if OFFSET in wanted and suits:
            with suppress(TooFewRowsError):
                parts[OFFSET] = scope.where(setup.new).offset(t).fit("offset branch", setup.offset)
    else:
        trunk = _one_learner(old_columns, TRUNK, setup.trunk)
        model, held_out = old_columns.fit(TRUNK, setup.trunk).model, trunk.held_out
    if ALL_ROWS in wanted and not (parts and setup.frozen):
        with suppress(TooFewRowsError):
            parts[ALL_ROWS] = _one_learner(setup.flagged(scope), ALL_ROWS, setup.all_rows)

    fit = fill_in_with_trunk(setup, scope, scope.average(parts.values()), trunk) if parts else trunk
    fit = fit.without_held_out()
    if held_out:  # the trunk's residuals give the intervals, which are then on the safe side
        fit = fit.with_held_out(held_out.rows, held_out.values)
    fit = with_intervals(old_columns, fit, [])
    if parts or not trunk.held_out:  # those residuals are not this model's own
        fit = fit.without_held_out()
    fit = _reported(setup, scope, fit, list(parts) or [TRUNK], reason)
    return fit.with_attributes(trunk_=model)


def _old_trunk(setup: Setup, scope: Scope) -> Crossed | None:
    """Plan a trunk of the old rows and its scores for the new, if the old rows are enough."""
    rows = scope.weighted_rows
    old, new = rows - setup.new, rows & setup.new
    if not len(new) or _one_rare_rate(setup, scope):
        return None
    apart = old & scope.apart_from(new).rows
    lacks_outcome = (absent_outcomes(scope, apart) != absent_outcomes(scope, rows)).any()
    if setup.frozen:
        old = apart = rows
    elif len(apart) < FEWEST_ROWS or lacks_outcome:
        return None
    elif predicts_otherwise(setup.trunk, scope.loss) and len(new) < FEWEST_ROWS:
        return None  # so few rows cannot place a quantile
    try:
        scoring = scope.where(apart).at_positions(setup.layout.old).fit(TRUNK, setup.trunk)
        final = scope.where(old).at_positions(setup.layout.old).fit(TRUNK, setup.trunk)
    except TooFewRowsError:
        return None
    return scope.gather([(new, scoring)], final)


def _with_old_rows(setup: Setup, scope: Scope, trunk: Crossed) -> Crossed:
    """Add the old rows' out-of-fold predictions to the trunk's scores for the new rows.

    Of a handful of new rows, only the extremes are kept, for y's range. At another level, all of
    them would look like rows that pile up at an end of it.
    """
    old = scope.where(scope.rows - setup.new)
    held_out = _one_learner(old, TRUNK, setup.trunk).held_out if len(old.rows) else None
    if held_out and len(trunk.rows) < FEWEST_ROWS:
        y = scope.where(trunk.rows).y
        trunk = trunk.of(trunk.rows.where((y == y.min()) | (y == y.max())))
    both = [each for each in (held_out, trunk) if each]
    return scope.gather([(each.rows, each.of(each.rows).fit) for each in both], trunk.fit)


def _one_learner(scope: Scope, name: str, learner: Any) -> Fit:
    """Plan a learner's fit. A regressor's has held-out predictions, if its rows can be split."""
    fit = scope.fit(name, learner)
    if scope.classes is not None:
        return fit
    try:
        held_out = fit.held_out or scope.split(default=DEFAULT_FOLDS).cross_fit(name, learner)
    except TooFewRowsError:
        return fit
    crossed = Crossed(fit, held_out.rows, held_out.values)
    if predicts_otherwise(learner, scope.loss):
        crossed = calibrate(scope, crossed)
    return crossed.fit.with_held_out(crossed.rows, crossed.values)


def _reported(setup: Setup, scope: Scope, fit: Fit, parts: list[str], reason: str) -> Fit:
    """Warn that the model is only these parts, and give it the attributes of a boosted one."""
    if scope.is_final:
        model = f"the {parts[0]} alone"
        if parts[0] in (OFFSET, ALL_ROWS):
            model = f"{' and '.join(map(repr, parts))}, with no learned weights"
        warnings.warn(f"{reason}, so the model is {model}.", SimplerModelWarning, 2)
    even = [1 / len(parts)] * len(parts)
    summary = {"part": parts, "share": even, "weight": even}
    return fit.with_parts({}).with_attributes(
        dict.fromkeys(["trunk_", "trunk_scores_", *BRANCH_ATTRIBUTES]),
        summary_=tables.result_table(summary, setup.eras.schema.kind),
    )
