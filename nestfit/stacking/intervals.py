"""Prediction intervals, from out-of-fold residuals.

This is normalised conformal prediction (Papadopoulos and others 2008). A small booster learns the
scale of a row's residual from its columns, its prediction and the members' disagreement, on top of
the spread that the loss and the exposure imply. Residuals over their scale are alike from row to
row, so their quantiles give the interval. The quantiles are taken in a few bands of the prediction,
since skew often changes with it. Beyond a column's training range, the interval also extends to
where the trend at that edge leads. In time, it widens with the horizon.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from nestfit.data import tables
from nestfit.data.columns import read_column
from nestfit.data.detection import as_prose
from nestfit.data.floats import effective_rows, filled, ratio
from nestfit.data.outcome import Outcome
from nestfit.data.sample import Sample
from nestfit.data.tables import Table
from nestfit.engine.deferred import Deferred
from nestfit.engine.graph import Failure, Task
from nestfit.engine.nodes import Exposed, Node
from nestfit.engine.planned import Crossed, Fit
from nestfit.engine.scope import Scope
from nestfit.folds.separation import block_starts, count_units
from nestfit.folds.splitting import make_folds
from nestfit.losses import Loss, Tweedie
from nestfit.models.layers import association, strongest
from nestfit.models.staged import Model
from nestfit.models.trees import Trees
from nestfit.stacking.forecasters import correlation_with
from nestfit.stacking.horizon import Growth, Horizon, growth, growth_of
from nestfit.stacking.trend import Trend
from nestfit.treatment.coders.basic import MONOTONE_CODERS
from nestfit.treatment.treatment import Treatment

SCALE_LEARNER = Trees(0.15, 6, column_share=0.4, max_rounds=150)
SCALE_FOLDS = 3
FEWEST_TO_LEARN = 150  # with fewer residuals, their scale is taken as constant
MOST_ROWS = 10_000  # more would not sharpen the quantiles
MOST_FEATURES = 41  # or on a wide table the scale would cost more than the members
LEAST_SCALE = 0.05  # of the mean scale, so that no row's interval closes up
MOST_BANDS, FEWEST_IN_BAND = 5, 300
MOST_PERIODS, FEWEST_IN_PERIOD = 5, 20
MOVING = 0.5  # the correlation from which a column moves with time
LEVELS = (1 - np.cos(np.linspace(0, np.pi, 201))) / 2  # the quantiles kept, densest in the tails

# The columns of `ScaleFeatures`. Those of the table begin at FIRST_OF_TABLE.
PREDICTION, SPREAD, EXPOSURE, DISAGREEMENT, FIRST_OF_TABLE = range(5)

Levels: TypeAlias = float | Sequence[float] | np.ndarray


class HasIntervals:
    """A regressor whose `plan` ends in `with_intervals`."""

    def predict_interval(self: Any, X: Any, level: Levels = 0.9) -> np.ndarray:
        """Bounds that hold the outcomes of about this share of new rows.

        Parameters
        ----------
        X : table
        level : float or list of floats

        Returns
        -------
        ndarray of shape (rows, 2), or (rows, levels, 2) for a list
            The lower and the upper bound. A higher level's interval contains a lower one's.
        """
        check_is_fitted(self)
        return self.intervals_.bounds(lambda node: self._value(X, node), level)


@dataclass(frozen=True)
class Expected:
    """From the predicted rate: the prediction of y, its spread up to a factor, and the exposure."""

    loss: Loss
    exposed: Exposed | None

    def __call__(self, rate: np.ndarray, X: Table) -> np.ndarray:
        amount = self.exposed(np.ones(rate.shape), X) if self.exposed else np.ones(rate.shape)
        return np.hstack([amount * rate, np.sqrt(amount) * self.loss.spread(rate), amount])


@dataclass(frozen=True)
class ScaleFeatures:
    """The features from which a residual's scale is learned."""

    treatment: Treatment | None  # reads the columns, unless they are plain numbers
    positions: tuple[int, ...]

    @classmethod
    def of(cls, X: Table) -> "ScaleFeatures":
        if sparse.issparse(X):
            return cls(None, ())
        if tables.plain_numbers(X) is not None:
            return cls(None, tuple(range(X.shape[1])))
        contents = {}
        for j in range(X.shape[1]):
            with suppress(TypeError, ValueError):  # such as lists, which some members take
                column = read_column(tables.column(X, j), "")
                if column.content != "text" or as_prose(*column.counted()) != "only":
                    contents[j] = column.content  # as levels, documents would be stored
        X = tables.select(X, list(contents))
        text = np.array(tables.column_names(X))[[kind == "text" for kind in contents.values()]]
        treatment = Treatment(["clean", "level"], categorical=text.tolist(), imputation="keep")
        return cls(treatment.fit(X) if contents else None, tuple(contents))

    def numbers(self, step: Any) -> np.ndarray:
        """The positions of the features that are quantities. `step` made the table, if any did."""
        made_by = self.treatment or getattr(step, "model", None)
        if not (self.positions and isinstance(made_by, Treatment)):
            return FIRST_OF_TABLE + np.arange(len(self.positions))
        coders = list(made_by.coders_.values())
        return FIRST_OF_TABLE + np.flatnonzero(
            np.isin(coders, ["clean", *MONOTONE_CODERS.values()])
        )

    def __call__(self, expected: np.ndarray, X: Table, *members: np.ndarray) -> np.ndarray:
        columns = [expected, np.std(np.stack(members or [expected[:, :1]]), axis=0)]
        if self.positions:
            X = tables.select(X, self.positions)
            X = X if self.treatment is None else self.treatment.transform(X)
            columns.append(tables.to_kind(X, "numpy").astype(float))
        return np.hstack(columns)


@dataclass(frozen=True)
class Scale:
    """The expected size of a residual: the loss's spread times a learned factor."""

    models: list[Model]  # fold models of the factor's logarithm. With none, the factor is 1
    least: float

    def __call__(self, features: np.ndarray) -> np.ndarray:
        if not self.models:
            return features[:, SPREAD]
        score = np.hstack([model.score(features) for model in self.models]).mean(axis=1)
        return features[:, SPREAD] * np.maximum(np.exp(score), self.least)


@dataclass(frozen=True)
class ResidualQuantiles:
    """The quantiles of residual over scale, in bands of the prediction."""

    centres: np.ndarray  # the median prediction in each band
    quantiles: np.ndarray  # (bands, LEVELS)
    count: float  # of independent residuals in a band

    @classmethod
    def of(cls, scaled: np.ndarray, prediction: np.ndarray, sample: Sample) -> Self:
        weight = sample.weight_or_ones
        count = min(effective_rows(weight), count_units(replace(sample, time=None))[0])
        if sample.time is not None:
            scaled, weight = _as_they_may_recur(scaled, sample)
            prediction = np.tile(prediction, 2)
        order = np.argsort(prediction, kind="stable")
        bands = np.array_split(order, int(np.clip(count // FEWEST_IN_BAND, 1, MOST_BANDS)))
        centres = np.array([np.median(prediction[rows]) for rows in bands])
        quantiles = np.array(
            [
                np.quantile(scaled[rows], LEVELS, weights=weight[rows], method="inverted_cdf")
                for rows in bands
            ]
        )
        return cls(centres, quantiles, count / len(bands))

    def at(self, level: float, prediction: np.ndarray) -> np.ndarray:
        """For each prediction, the two quantiles between which this share of residuals lies."""
        tail = (1 - level) / 2
        if tail * (self.count + 1) < 0.5:
            raise _too_few(self.count, level)
        tail = max(tail - (0.5 - tail) / self.count, 0)  # as the rank (n + 1) * tail would give
        ends = np.array([np.interp([tail, 1 - tail], LEVELS, band) for band in self.quantiles])
        return np.column_stack([np.interp(prediction, self.centres, end) for end in ends.T])


def _as_they_may_recur(scaled: np.ndarray, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Return residuals in time and their weights, twice: once with each period's bias reversed.

    A drift may come again in either direction, while the skew around it stays. A period counts
    by the size of its errors, since the future may be like the worst.
    """
    assert sample.time is not None
    weight, loss, mirrored = sample.weight_or_ones.astype(float), sample.outcome.loss, scaled.copy()
    periods = int(np.clip(sample.n // FEWEST_IN_PERIOD, 1, MOST_PERIODS))
    for rows in np.array_split(np.argsort(sample.time, kind="stable"), periods):
        mirrored[rows] -= 2 * loss.constant(scaled[rows], weight[rows])
        weight[rows] *= np.average(np.abs(scaled[rows]), weights=weight[rows]) + 1e-12
    return np.append(scaled, mirrored), np.tile(weight, 2)


@dataclass(frozen=True)
class Support:
    """The range of y, to which intervals are clipped unless the prediction lies far outside it."""

    ends: tuple[float, float]
    trusted: tuple[float, float]  # a prediction beyond one of these lifts that end

    @classmethod
    def of(cls, ends: tuple[float, float], prediction: np.ndarray, residual: np.ndarray) -> Self:
        """Trust an end to three times as far as held-out predictions passed it, and 0 always."""
        (floor, ceiling), miss = ends, np.abs(residual).mean()
        below = floor - 3 * (max(floor - prediction.min(), 0) + miss) if floor else -np.inf
        return cls(ends, (below, ceiling + 3 * (max(prediction.max() - ceiling, 0) + miss)))

    def clip(self, bounds: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        lifted = np.column_stack([prediction < self.trusted[0], prediction > self.trusted[1]])
        ends = np.where(lifted, [-np.inf, np.inf], self.ends)
        return np.clip(bounds, ends[:, :1], ends[:, 1:])


@dataclass(frozen=True)
class Intervals:
    features: Node
    scale: Scale
    quantiles: ResidualQuantiles
    support: Support
    trend: Trend | None
    horizon: Horizon | None = None

    def bounds(self, value_of: Callable[[Node], np.ndarray], level: Levels) -> np.ndarray:
        """The lower and upper bounds. `value_of(node)` gives a node's value for the rows."""
        levels, features = _read_levels(level), value_of(self.features)
        prediction, exposure = features[:, PREDICTION], features[:, EXPOSURE]
        centres, scale = prediction[:, None], self.scale(features)[:, None]
        if self.horizon is not None:
            scale = scale * self.horizon(features)[:, None]
        if self.trend is not None:
            shifts = self.trend.shifts(features, ratio(prediction, exposure))
            centres = centres + exposure[:, None] * shifts
        bounds = [
            self.support.clip(centres + scale * self.quantiles.at(each, prediction), prediction)
            for each in levels
        ]
        return np.stack(bounds, axis=1) if np.ndim(level) else bounds[0]


def _read_levels(level: Levels) -> list[float]:
    levels = np.atleast_1d(np.asarray(level, dtype=object)).tolist()
    if not (levels and all(isinstance(each, Real) and 0 < float(each) < 1 for each in levels)):
        raise ValueError(
            f"level must lie between 0 and 1, such as 0.9 or [0.5, 0.9], not {level!r}."
        )
    return levels


class DeferredIntervals(Deferred[Intervals]):
    """Intervals that are learned when they are first asked for, as most models never give any."""

    def bounds(self, value_of: Callable[[Node], np.ndarray], level: Levels) -> np.ndarray:
        return self.value.bounds(value_of, level)


class NoResiduals:
    """Stands for the intervals of a model that could hold out no row."""

    def bounds(self, value_of: Callable[[Node], np.ndarray], level: Levels) -> NoReturn:
        raise _too_few(0, level)


def _too_few(count: float, level: Levels) -> ValueError:
    return ValueError(
        f"{count:,.0f} independent held-out rows are too few for an interval at level={level}. "
        "Ask for a lower level, or fit on more rows or groups."
    )


def with_intervals(
    scope: Scope, fit: Fit, members: Sequence[Crossed], *, accepts_failures: bool = False
) -> Fit:
    """Give a regressor's fit its `intervals_`, from its held-out predictions and its members'."""
    if scope.classes is not None:
        return fit
    if fit.held_out is None:
        return fit.with_attributes(intervals_=NoResiduals())
    return fit.with_attributes(
        intervals_=intervals_of(scope, fit.held_out, members, accepts_failures)
    )


def intervals_of(
    scope: Scope, held_out: Crossed, members: Sequence[Crossed] = (), accepts_failures: bool = False
) -> Task:
    """The `Intervals` around what `held_out.fit` predicts, from the misses of its values."""
    given, loss = scope.columns(), scope.loss
    errors = growth_of(scope, [held_out] if held_out.folds else members, accepts_failures)
    scope, exposed = scope.observed()
    if exposed and scope.sample.has_zero_weights:  # those rows may have no exposure
        scope = scope.where(scope.sample.weight_or_ones > 0)
    held_out = scope.join(Expected(loss, exposed), held_out, scope.columns())
    rows = held_out.rows & given.rows
    inputs = [held_out, given, *members]
    values, nodes = [each.on(rows) for each in inputs], [each.fit.node for each in inputs]
    arguments = values, nodes, scope.sample_of(rows), scope.seed, bool(exposed), loss, errors
    return scope.compute(_residuals, *arguments, accepts_failures=accepts_failures)


def _residuals(
    values: list[Any],
    nodes: list[Any],
    sample: Sample,
    seed: int,
    exposed: bool,
    loss: Loss,
    errors: Growth | None,
) -> DeferredIntervals | NoResiduals:
    """Copy the rows that the intervals will be learned from.

    `values` and `nodes` are those of `Expected`, of the table, and then of each member.
    """
    if isinstance(values[0], Failure):
        raise values[0].error
    # A member that failed, or that the blend dropped, is not run for the intervals either.
    used = set(nodes[0].walk()) if isinstance(nodes[0], Node) else set()
    keeps = [j < 2 or node in used for j, node in enumerate(nodes)]
    rows = np.flatnonzero(sample.weight_or_ones * values[0][:, SPREAD])
    if not len(rows):
        return NoResiduals()
    ends = _range_of(sample.take(rows), exposed)
    rows = tables.random_rows(rows, MOST_ROWS, seed)
    sample = replace(sample.take(rows), readings=None)
    values = [tables.take(value, rows) for value in compress(values, keeps)]
    nodes = list(compress(nodes, keeps))
    return DeferredIntervals(partial(_learn, values, nodes, sample, seed, ends, loss, errors))


def _learn(
    values: list[Any],
    nodes: list[Node],
    sample: Sample,
    seed: int,
    ends: tuple[float, float],
    loss: Loss,
    errors: Growth | None,
) -> Intervals:
    expected, X, *members = values
    operator = ScaleFeatures.of(X)
    features = operator(expected, X, *members)

    prediction, exposure = features[:, PREDICTION], features[:, EXPOSURE]
    residual, rate = sample.outcome.values - prediction, sample.outcome.values / exposure
    horizon, grown = None, np.ones(sample.n)
    numbers = operator.numbers(nodes[1].operator)
    if errors and sample.time is not None:
        horizon = Horizon.of(features, numbers, sample.time, errors)
        grown = growth(errors.ahead(sample.time), errors.power) if horizon else grown
    if sample.time is not None:
        # Held-out rows lay beyond the range of a column that moves with time, as new rows will.
        numbers = numbers[np.abs(correlation_with(features[:, numbers], sample.time)) < MOVING]
    scale, held_out_scale = _learn_scale(features, residual / grown, sample, seed)
    numbers = np.intersect1d(numbers, _screened(features, rate))
    weight = sample.weight_or_ones * exposure
    return Intervals(
        Node(operator, tuple(nodes)),
        scale,
        ResidualQuantiles.of(residual / grown / held_out_scale, prediction, sample),
        Support.of(ends, prediction, residual),
        Trend.of(features, numbers, rate, prediction / exposure, weight, loss),
        horizon,
    )


def _learn_scale(
    features: np.ndarray, residual: np.ndarray, sample: Sample, seed: int
) -> tuple[Scale, np.ndarray]:
    """Fit the scale on folds. Return it, and each row's out-of-fold scale."""
    held_out = features[:, SPREAD].copy()
    factor, sample = np.abs(residual) / held_out, sample.reweighted(held_out.copy())
    least = LEAST_SCALE * np.average(factor, weights=sample.weight_or_ones)
    if sample.n < FEWEST_TO_LEARN or not least > 0:
        return Scale([], least), held_out
    groups = sample.groups
    if sample.time is not None and len(np.unique(sample.time)) >= SCALE_FOLDS:
        # Whole periods are held out, or the scale would be that of the last period's luck.
        groups = np.searchsorted(block_starts(sample.time, SCALE_FOLDS), sample.time, "right")
    sample = replace(sample, y=Outcome(factor, stated=Tweedie(1)), groups=groups, time=None)
    models = []
    for train, held in make_folds(sample, SCALE_FOLDS, seed, nested=True):
        kept = _screened(features[train], factor[train])
        fit = SCALE_LEARNER.start(features[train][:, kept], sample.take(train), seed)
        fit.columns = kept[fit.columns]
        models.append(fit.stopped_on(features[held], sample.take(held)))
        held_out[held] = Scale(models[-1:], least)(features[held])
    return Scale(models, least), held_out


def _screened(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The model's own features, and the columns whose value or extremeness follows the target."""
    centred = filled(features - filled(features, 0).mean(axis=0), 0)
    target = (target - target.mean())[:, None]
    strength = np.maximum(association(centred, target), association(np.abs(centred), target))
    strength[:FIRST_OF_TABLE] = np.inf
    return strongest(strength, MOST_FEATURES)


def _range_of(sample: Sample, exposed: bool) -> tuple[float, float]:
    """The ends of y's range: where rows pile up, as on a scale from 1 to 5, or at 0.

    In time, an end must show in the earlier rows and hold in the later, or it may be a trend's.
    """
    y, lowest = sample.outcome.values, sample.outcome.loss.lowest
    if exposed:
        return (0 if y.min() >= 0 else lowest), np.inf
    early = y if sample.time is None else y[sample.time <= np.sort(sample.time)[len(y) // 2]]
    # Values very near the top count as lying on it, as shares do near 1.
    near = {y.min(): early == y.min(), y.max(): early >= y.max() - 0.005 * np.ptp(y)}
    piled = [end for end, rows in near.items() if rows.sum() >= max(5, len(early) / 50)]
    ends = np.array([lowest, 0, *piled, np.inf])
    return ends[ends <= y.min()].max(), ends[ends >= y.max()].min()
