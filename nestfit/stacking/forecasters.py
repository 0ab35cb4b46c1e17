"""The members that a library gains with `time`: they follow a lag or a trend, and favour late rows.

Trees stay level beyond their training rows, and approximate a lag by steps. So some members start
from a line in the lag and the time, and learn what it leaves. The blend decides their worth.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np
from scipy import optimize

from nestfit.data.floats import filled, ratio
from nestfit.data.sample import Sample
from nestfit.data.tables import Table
from nestfit.learners.stopping import Trial
from nestfit.models.layers import dense
from nestfit.models.staged import Learner, Matrix, Model, Objective, StagedFit, numbers

RECENT = 0.15  # the half-life of a row's weight, as a share of the training period
REACH = 2.0  # how far a line continues past the bulk of a column, in widths of that bulk
SAME_AS_TIME = 0.999  # the correlation from which a column is taken to hold the time


def age_of(time: np.ndarray) -> np.ndarray:
    """Return each row's age as a share of the whole period: 1 for the first, and 0 for the last."""
    before = time.max() - time
    return before / before.max() if before.any() else np.zeros(len(time))


def correlation_with(X: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return each column's correlation with the time, or 0 where either is constant."""
    later, known = -age_of(time), np.isfinite(X)
    centred = filled(X - ratio(filled(X, 0).sum(axis=0), known.sum(axis=0)), 0)
    later = later - later.mean()
    return ratio(later @ centred, np.linalg.norm(centred, axis=0) * np.linalg.norm(later))


def find_clock(X: np.ndarray, time: np.ndarray) -> int | None:
    """Return the position of the first column that holds the time, in any unit, if one does."""
    correlation = correlation_with(X, time).round(9)
    return int(correlation.argmax()) if correlation.max(initial=0) > SAME_AS_TIME else None


@dataclass(frozen=True)
class LineTerm:
    """A column's part in a line: its distance from `centre`, or that of its logarithm."""

    column: int
    low: float
    high: float
    centre: float  # which also stands for a missing value
    logged: bool = False

    @classmethod
    def of(cls, column: int, x: np.ndarray, logged: bool = False) -> Self:
        """For these training values. Outliers are clipped, and a negative value has no log."""
        known = x[np.isfinite(x)] if np.isfinite(x).any() else np.zeros(1)
        low, high = np.quantile(known, [0.005, 0.995], method="nearest")
        low, high = low - REACH * (high - low), high + REACH * (high - low)
        if logged := bool(logged and known.min() >= 0 and high > 0):
            low = np.quantile(known[known > 0], 0.005, method="nearest") / 2
        return cls(column, float(low), float(high), float(known.clip(low, high).mean()), logged)

    def __call__(self, X: Matrix) -> np.ndarray:
        x = np.clip(filled(dense(X[:, [self.column]])[:, 0], self.centre), self.low, self.high)
        return np.log(x / self.centre) if self.logged else x - self.centre


@dataclass(frozen=True)
class Line:
    """A score that is linear in at most two columns, also far beyond their training values."""

    terms: tuple[LineTerm, ...]
    slopes: np.ndarray  # (terms, columns of the score)
    intercept: np.ndarray

    @classmethod
    def fit(
        cls, X: Matrix, columns: np.ndarray, time: np.ndarray, objective: Objective, trend: bool
    ) -> Self:
        """Fit the number among `columns` that follows y most closely, and with `trend` the time.

        If no column holds the time, new rows get the level that the trend has reached.
        """
        values = dense(X[:, columns]).astype(float)
        clock = find_clock(values, time)
        logged = objective.loss.log_link
        candidates = [
            LineTerm.of(int(j), x, logged) for j, x in zip(columns, values.T, strict=True)
        ]
        closeness = [_closeness(term(X), age_of(time), objective) for term in candidates]
        terms = [candidates[np.argmax(closeness)]] if any(closeness) else []
        if trend and clock is not None:
            terms.append(LineTerm.of(int(columns[clock]), values[:, clock]))
        unseen = [-age_of(time)] if trend and clock is None else []
        design = np.column_stack([np.ones(len(time)), *(term(X) for term in terms), *unseen])
        intercept, *slopes = _coefficients(design, objective)
        slopes = slopes[: len(terms)]
        return cls(tuple(terms), np.reshape(slopes, (len(terms), len(intercept))), intercept)

    def __call__(self, X: Matrix) -> np.ndarray:
        score = self.intercept + np.zeros((X.shape[0], 1))
        for term, slope in zip(self.terms, self.slopes, strict=True):
            score = score + term(X)[:, None] * slope
        return score


def _closeness(x: np.ndarray, age: np.ndarray, objective: Objective) -> float:
    """How closely x follows the loss's gradient, apart from a trend that they share."""
    root = np.sqrt(objective.weight)
    trend, x = np.column_stack([root, root * age]), root * (x - x.mean())
    left = x - trend @ np.linalg.lstsq(trend, x)[0]
    if left @ left <= (1 - SAME_AS_TIME**2) * (x @ x):
        return 0.0
    gradient = objective.gradient(np.zeros(objective.y.shape)) / root[:, None]
    return float(np.linalg.norm(left @ gradient) / np.linalg.norm(left))


def _coefficients(design: np.ndarray, objective: Objective) -> np.ndarray:
    """Minimise the loss, with one row's worth of ridge. The first column is the intercept's."""
    share = objective.weight / len(design)
    centre = np.append(0, share @ design[:, 1:])
    scale = np.sqrt(share @ (design - centre) ** 2)
    standard, shape = ratio(design - centre, scale), (design.shape[1], objective.y.shape[1])
    ridge = np.append(0, np.ones(shape[0] - 1))[:, None] * (0.01 if shape[1] == 1 else 1)

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        added = standard @ weights
        value = objective.value(added) + (ridge * weights**2).sum() / 2
        return value, (standard.T @ objective.gradient(added) + ridge * weights).ravel()

    found = optimize.minimize(cost, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B").x
    weights = ratio(found.reshape(shape), scale[:, None])
    return np.vstack([objective.score(weights[0] - centre @ weights), objective.unit * weights[1:]])


@dataclass(frozen=True)
class LineAndModel:
    """The score of a line, and of a model of what the line leaves."""

    line: Line
    model: Model

    def __call__(self, X: Matrix) -> np.ndarray:
        return self.line(X) + self.model.score(X)


class LineFit(StagedFit):
    """A fit whose only round is a line."""

    patience, default_rounds = (1, 0), 1

    def __init__(self, line: Line, X: Matrix) -> None:
        self.line, self.rows, self.columns = line, X.shape[0], np.arange(X.shape[1])

    def train_until(self, rounds: int) -> int:
        return 1

    def staged_scores(self, X: Matrix) -> Iterator[tuple[int, np.ndarray]]:
        yield 1, self.line(X)

    def scorer(self, rounds: int) -> Line:
        return self.line


class FitFromLine(StagedFit):
    """A learner's fit that has a line as its base, and whose models include that line."""

    def __init__(self, line: Line, fit: StagedFit, X: Matrix) -> None:
        self.line, self.fit, self.columns = line, fit, np.arange(X.shape[1])

    def trial(self, X: Table, sample: Sample, base: np.ndarray | None = None) -> Trial:
        trial = self.fit.trial(X, sample, self.line(numbers(X)) + (0 if base is None else base))
        return replace(trial, cut=partial(_cut_with_line, self.line, self.columns, trial.cut))

    def model_at(self, rounds: int | None) -> Model:
        return _cut_with_line(self.line, self.columns, self.fit.model_at, rounds)


def _cut_with_line(
    line: Line, columns: np.ndarray, cut: Callable[..., Model], rounds: int | None
) -> Model:
    model = cut(rounds)
    return Model(columns, LineAndModel(line, model), model.rounds)


class Forecaster(Learner):
    """A learner that is adapted to rows in time.

    Parameters
    ----------
    learner : Learner or None
        With None, the line predicts alone.
    line : "lag", "trend" or None
        What it starts from: a line in the number that follows y most closely, which is often a
        lag of y, or one in that number and the time.
    half_life : float, optional
        The age at which a row has half its weight, as a share of the training period. It is at
        least the mean step between two times.
    """

    averages = False
    can_be_monotone = True  # a line leaves out the monotone columns

    def __init__(
        self,
        learner: Learner | None,
        line: Literal["lag", "trend"] | None,
        half_life: float | None = None,
    ) -> None:
        self.learner = learner
        self.line = line
        self.half_life = half_life

    def start(
        self,
        X: Table,
        sample: Sample,
        seed: int,
        base: np.ndarray | None = None,
        coders: Sequence[str] | None = None,
    ) -> StagedFit:
        rows = sample.weighted_rows
        X, sample, base = numbers(X)[rows], sample.take(rows), None if base is None else base[rows]
        time = np.zeros(sample.n) if sample.time is None else sample.time
        if self.half_life is not None:
            period = 1 / max(len(np.unique(time)) - 1, 1)
            sample = sample.reweighted(0.5 ** (age_of(time) / max(self.half_life, period)))
        if self.learner is not None and self.line is None:
            return self.learner.start(X, sample, seed, base, coders)
        columns = np.flatnonzero(np.array(coders or ["clean"] * X.shape[1]) == "clean")
        line = Line.fit(X, columns, time, Objective(sample, base), trend=self.line == "trend")
        if self.learner is None:
            return LineFit(line, X)
        base = line(X) + (0 if base is None else base)
        return FitFromLine(line, self.learner.start(X, sample, seed, base, coders), X)


def forecasters(learners: dict[str, Learner]) -> dict[str, Learner]:
    """Return the members that join a library's learners when its rows are in time."""
    found: dict[str, Learner] = {"lag": Forecaster(None, "lag")}
    if linear := learners.get("linear"):
        found["recent_linear"] = Forecaster(linear, None, RECENT)
        found["trend_linear"] = Forecaster(linear, "trend", RECENT)
    if booster := learners.get("booster"):
        found["lag_booster"] = Forecaster(booster, "lag")
        found["trend_booster"] = Forecaster(booster, "trend", RECENT)
    return found
