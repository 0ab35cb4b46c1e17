"""Dataset boosting, step by step. x are the old columns and z the new; sums are of scores.

1. The trunk t(x) is fitted on the old rows, and scores the new rows, which it has not seen. It is
   moved to their level and slope as far as they show that it is off.
2. Parts are fitted that each estimate y from x and z, and err in their own way:

       all rows         a(x, z), on all rows, with z null in the old ones
       new rows         f(x, z), on the new rows
       control variate  f(x, z) - g(x) + t(x), where g is f's learner on the new rows without z
       offset           t(x) + b(x, z), where b learns on the new rows what t leaves
       imputed          the same, where b also learns on the old rows, with z drawn given their y
       adaboost         a mix of t(x) and c(x, z), which learns most from the new rows that t misses

   f and g make much the same errors in the effects of x, so f - g is what z adds, and t says the
   rest from far more rows. It is the regression estimator of two-phase sampling.
3. The parts are blended by their held-out predictions for the new rows.
4. Rows that lack the new columns get the trunk, and so do classes that the new rows lack.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import and_, or_, sub

import numpy as np

from nestfit.boosting import blending
from nestfit.boosting.imputation import fit_imputed
from nestfit.boosting.intervals import with_intervals_by_era
from nestfit.boosting.setup import (
    ADABOOST,
    ALL_ROWS,
    CONTROL,
    IMPUTED,
    NEW_ROWS,
    OFFSET,
    TRUNK,
    Setup,
    absent_outcomes,
)
from nestfit.boosting.surprise import fit_on_surprise
from nestfit.boosting.weights import scaled_factors
from nestfit.data import tables
from nestfit.data.sample import Sample
from nestfit.engine.graph import Task
from nestfit.engine.planned import Crossed, Fit
from nestfit.engine.scope import Scope
from nestfit.exceptions import TooFewRowsError
from nestfit.folds.rows import Rows
from nestfit.losses import LOG_LOSS, Loss, target_columns
from nestfit.stacking.blenders import Blend

# Given some of the new rows, the trunk's out-of-fold scores for them. The trunks that make these
# scores see no other new row, so a branch's held-out fold never reaches what the branch trains on.
TrunkScores = Callable[[Rows], Crossed]

BRANCH_ATTRIBUTES = ("branch_", "branch_weights_", "learning_rate_")  # of the adaboost branch


def boost(setup: Setup, scope: Scope) -> Fit:
    """Plan steps 1 to 4."""
    timed, scope = scope, setup.for_parts(scope)
    folded, new = setup.split(scope), scope.rows & setup.new
    trunk_of = cross_fit_trunk(setup, folded if scope is timed else timed, scope is timed)
    trunk = trunk_of(new)
    t = calibrate(scope, trunk)
    if setup.share is None:
        fit = blend_parts(setup, scope, fit_parts(setup, scope, trunk_of))
    else:  # the published recipe
        fit = fit_adaboost(setup, folded.where(new), trunk_of).fit
    fit = fill_in_with_trunk(setup, scope, fit, t.fit)
    scores = scope.compute(_scores_by_new_row, trunk.values, trunk.rows, new)
    fit = fit.with_attributes(trunk_=trunk.fit.model, trunk_scores_=scores)
    return with_intervals_by_era(setup, scope, fit, trunk, t.fit.operator)


# Step 1: the trunk


def cross_fit_trunk(setup: Setup, scope: Scope, folded: bool = True) -> TrunkScores:
    """Plan the trunk's out-of-fold scores, for the new rows or any subset of them.

    A trunk of old rows that share no group with the new ones is fitted only once. In a scope
    that is not `folded`, the rows before the new ones score them all.
    """
    trainable, splits = setup.trunk_rows(scope), scope.splits() if folded else []
    never_held = reduce(sub, (held for _, held in splits), scope.rows & setup.new)
    if setup.frozen:
        splits = [(scope, scope.rows & setup.new)]
    elif len(never_held) and scope.is_forward:  # old rows can score the first block of time
        splits.append((scope.apart_from(never_held), never_held))
    splits = [(fold, held) for fold, held in splits if len(fold.rows & trainable)]
    if not splits:
        raise TooFewRowsError("No new row can be held out from the trunk")
    scored = reduce(or_, (held for _, held in splits)) & scope.weighted_rows
    fits: dict[Rows, Fit] = {}

    def fit(fold: Scope, allowed: Rows) -> Fit:
        rows = fold.rows & allowed
        if rows not in fits:
            lacking = (trainable - rows) & scope.weighted_rows
            learner = setup.fold_trunk if len(lacking) else setup.trunk
            fits[rows] = fold.where(rows).at_positions(setup.layout.old).fit(TRUNK, learner)
        return fits[rows]

    @cache
    def trunk_of(rows: Rows) -> Crossed:
        left_out = scored - (scored if setup.frozen else rows)
        allowed = trainable & scope.apart_from(left_out).rows if len(left_out) else trainable
        folds = [
            (held & rows, fit(fold, allowed))
            for fold, held in splits
            if len(held & rows) and len(fold.rows & allowed)
        ]
        if not folds:
            raise TooFewRowsError("No new row can be held out from the trunk")
        return scope.gather(folds, fit(scope, allowed))

    return trunk_of


def calibrate(scope: Scope, scores: Crossed) -> Crossed:
    """Move held-out scores, and their model, toward the level and slope of their rows' y."""
    calibration = scope.compute(blending.calibration, scores.values, scope.sample_of(scores.rows))
    return scope.join(calibration, scores)


def with_old_rows(scope: Scope, scores: Crossed, trunk: Fit, old: Rows) -> Crossed:
    """Add the trunk's scores for the old rows: held out, wherever it made such on its way."""
    folds = [(scores.rows, scores.of(scores.rows).fit)]
    if trunk.held_out:
        held = old & trunk.held_out.rows
        folds, old = [*folds, (held, trunk.held_out.of(held).fit)], old - held
    folds.append((old, trunk))
    return scope.gather([(rows, fit) for rows, fit in folds if len(rows)], scores.fit)


# Step 2: the parts


def fit_parts(setup: Setup, scope: Scope, trunk_of: TrunkScores) -> dict[str, Crossed]:
    """Plan each part, with its held-out predictions."""
    wanted, plain = setup.parts_for(scope), setup.for_baselines(scope)
    folded = setup.undated(setup.split(scope))
    new = folded.where(setup.new)

    def t(own: Scope) -> Crossed:
        return calibrate(scope, trunk_of(own.rows))

    def t_of_all(own: Scope) -> Crossed:
        rows = own.rows & setup.new
        scores = trunk_of(rows)
        return with_old_rows(scope, calibrate(scope, scores), scores.fit, own.rows - rows)

    parts, of_f, of_g = {TRUNK: t(new)}, setup.all_rows, setup.control
    if IMPUTED in wanted and setup.lean is not None:
        of_f = of_g = setup.lean
    if ALL_ROWS in wanted:
        parts[ALL_ROWS] = setup.flagged(plain).validate(ALL_ROWS, setup.all_rows)
    if NEW_ROWS in wanted:
        parts[NEW_ROWS] = setup.undated(plain).where(setup.new).validate(NEW_ROWS, of_f)
    if CONTROL in wanted:
        g = setup.undated(plain, setup.layout.old).where(setup.new).validate(CONTROL, of_g)
        parts[CONTROL] = scope.join(ControlVariate(scope.loss), parts[NEW_ROWS], g, t(new))
    if OFFSET in wanted and setup.built_in and setup.layout.new:
        parts[OFFSET] = fit_on_surprise(setup, folded, t_of_all)
    elif OFFSET in wanted:
        parts[OFFSET] = new.offset(t).validate("offset branch", setup.offset)
    if IMPUTED in wanted:
        parts[IMPUTED] = fit_imputed(setup, folded, t_of_all)
    if ADABOOST in wanted:
        parts[ADABOOST] = fit_adaboost(setup, new, trunk_of)
    return parts


@dataclass(frozen=True)
class ControlVariate:
    """f - g + t, on the link scale."""

    loss: Loss

    def __call__(self, f: np.ndarray, g: np.ndarray, t: np.ndarray) -> np.ndarray:
        link = self.loss.link
        return self.loss.inverse(link(f) - link(g) + link(t))


def fit_adaboost(setup: Setup, scope: Scope, trunk_of: TrunkScores) -> Crossed:
    """Plan a branch for each learning rate, and the best mix of one of them with the trunk."""

    def factors(rate: float, own: Scope) -> Task:
        trunk = trunk_of(own.rows)
        sample = scope.sample_of(trunk.rows)
        return scope.compute(scaled_factors, trunk.values, sample, rate, trunk.rows, own.rows)

    def branch(rate: float, own: Scope) -> Fit:
        return own.weighted(factors(rate, own), own.rows).fit("branch", learner)

    treated, learner = setup.adaboost_learner(scope)

    trunk = trunk_of(scope.rows)
    fits, crossed, branches = [trunk.fit], [trunk], []
    for rate in setup.rates:
        fit = branch(rate, treated)
        model = fit.model
        if treated is not scope:  # `branch_` takes the raw columns
            model = scope.as_model(setup.branch, fit.with_attributes(model_=model)).model
        branches.append((rate, model, factors(rate, scope)))
        if setup.validates:
            folds = treated.each_fold("branch", partial(branch, rate), stop=True)
            crossed.append(scope.gather(folds, fit))
            if setup.share is None and scope.should_average():
                fit = treated.average([fit, *(fold_fit for _, fold_fit in folds)])
        fits.append(fit)

    rows = reduce(and_, (each.rows for each in crossed))
    held_out, sample = [each.on(rows) for each in crossed], scope.sample_of(rows)
    mix = scope.compute(blending.learn_mix, held_out, sample, setup.share)
    values = scope.compute(Blend.of_all, mix, held_out)
    fit = scope.combine(mix, *fits).with_attributes(
        scope.compute(_branch_attributes, mix, branches, scope.sample_of(scope.rows)),
        summary_=scope.compute(blending.mix_summary, mix, held_out, sample, setup.eras.schema.kind),
    )
    return Crossed(fit.with_held_out(rows, values) if setup.validates else fit, rows, values)


# Step 3: the blend


def blend_parts(setup: Setup, scope: Scope, parts: dict[str, Crossed]) -> Fit:
    """Plan the blend of the parts, on the rows for which all have a held-out prediction."""
    rows = reduce(and_, (part.rows for part in parts.values()))
    held_out, sample = {name: part.on(rows) for name, part in parts.items()}, scope.sample_of(rows)
    blend = scope.compute(blending.learn_blend, held_out, sample, setup.old_share(scope))
    fits = {name: part.fit for name, part in parts.items()}
    fit = scope.combine(blend, *fits.values())
    if ADABOOST in fits:
        fit = fit.like(fits[ADABOOST])
    else:
        fit = fit.with_attributes(dict.fromkeys(BRANCH_ATTRIBUTES))
    values = scope.compute(Blend.of_all, blend, list(held_out.values()))
    summary = scope.compute(blending.blend_summary, blend, held_out, sample, setup.eras.schema.kind)
    return fit.with_held_out(rows, values).with_attributes(summary_=summary)


# Step 4: what the new rows cannot teach


def fill_in_with_trunk(setup: Setup, scope: Scope, fit: Fit, trunk: Fit) -> Fit:
    """Use the trunk for rows without the new columns, and for classes that the new rows lack."""
    filled, absent = fit, absent_outcomes(scope, setup.new)
    if absent.any() and setup.share is None:
        filled = scope.combine(ClassesFromTrunk(tuple(absent.tolist())), filled, trunk)
    if not setup.layout.optional:
        filled = scope.either(setup.layout.is_like_new, filled, trunk)
    return filled.like(fit)


@dataclass(frozen=True)
class ClassesFromTrunk:
    """The trunk's probabilities for the absent classes. The others share the rest, as predicted."""

    absent: tuple[bool, ...]

    def __call__(self, prediction: np.ndarray, trunk: np.ndarray) -> np.ndarray:
        absent = np.array(self.absent, dtype=float)
        rest, kept = (prediction + LOG_LOSS.floor) * (1 - absent), trunk * absent
        return kept + rest * ((1 - kept.sum(axis=1)) / rest.sum(axis=1))[:, None]


# Fitted attributes


def _scores_by_new_row(scores: np.ndarray, scored: Rows, new: Rows) -> np.ndarray:
    """Return `trunk_scores_`: NaN for a row without a score, and one column for two classes."""
    scores = target_columns(tables.spread(scores, scored.mask[new.mask]))
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _branch_attributes(
    mix: Blend, branches: list[tuple[float, object, np.ndarray]], sample: Sample
) -> dict[str, object]:
    """Return the attributes of the branch that the mix chose."""
    rate, model, factors = branches[mix.weights[1:].argmax()]
    weights = factors * sample.weight_or_ones
    return {"branch_": model, "branch_weights_": weights, "learning_rate_": rate}
