"""What the default learners share: a fit that is trained in rounds, for early stopping.

`learner.start(X, sample, seed, base)` gives a `StagedFit`. Its `model_at` and `stopped_on` give
fitted models, whose `score(X)` is a matrix on the loss's link scale, to which the base adds.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array

from nestfit.data.floats import effective_rows, filled
from nestfit.data.outcome import Outcome
from nestfit.data.sample import Sample
from nestfit.data.schema import Schema
from nestfit.data.tables import Table, plain_numbers, random_rows
from nestfit.learners.stages import Traits
from nestfit.learners.stopping import (
    Curve,
    Trial,
    best_rounds,
    can_judge,
    count_events,
    evidence_of,
)
from nestfit.threads import single_threaded_blas
from nestfit.treatment.coders.basic import MONOTONE_CODERS

RARE_EVENTS = 100
FEWEST_TO_TUNE = 40  # training rows. A fit on fewer takes its default rounds

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix


def numbers(X: Table) -> Matrix:
    """Convert a table to floats, with infinities as missing. The result may share X's memory."""
    if isinstance(X, np.ndarray) and X.dtype == float:
        return filled(X, np.nan)
    if sparse.issparse(X):
        X = sparse.csr_matrix(X, dtype=float)
        return sparse.csr_matrix((filled(X.data, np.nan), X.indices, X.indptr), X.shape)
    if (found := plain_numbers(X)) is None:
        with Schema.of(X).blaming_text(X, "Put nf.Treatment before this learner in nf.chain."):
            found = check_array(X, ensure_all_finite=False, ensure_min_samples=0, dtype=float)
    return filled(found.astype(float, copy=False), np.nan)


def directions_of(coders: np.ndarray) -> np.ndarray:
    """For each column, 1 if the score must rise with it, -1 if it must fall, and otherwise 0."""
    return sum(way * (coders == coder) for way, coder in MONOTONE_CODERS.items())  # type: ignore[return-value]


def check_monotone_outcome(outcome: Outcome) -> None:
    """Raise unless a monotone constraint has a meaning for this outcome, and can be kept."""
    if outcome.width > 2:
        raise ValueError(
            f"monotone needs a quantity or two classes, but y has {outcome.width} classes, whose "
            "probabilities cannot all rise. Model one class against the rest."
        )
    if outcome.loss.quantile is not None:
        raise ValueError(
            f"monotone cannot hold for {outcome.loss.estimand}, as LightGBM does not constrain "
            "that objective. Use a loss for the mean, or leave out monotone."
        )


class Objective:
    """The loss of some rows, as a function of what a learner adds to their starting score.

    The addition is counted in `unit`s, and the loss is scaled to a curvature near 1, so that one
    penalty or step size suits every loss and every unit of y.
    """

    def __init__(self, sample: Sample, base: np.ndarray | None) -> None:
        outcome, weight = sample.outcome, sample.weight_or_ones
        self.loss, self.y = outcome.loss, outcome.matrix
        # Rounding removes the last bits, in which multiples of the same weights differ.
        self.weight = (weight / weight.mean()).astype(np.float32).astype(float)
        self.intercept = np.zeros(outcome.width)
        if base is None:
            constant = self.loss.constant(self.y, self.weight)
            if outcome.width > 1:  # a class that these rows lack is still possible
                constant = np.maximum(constant, 0.5 / (sample.n + outcome.width))
            self.intercept = self.loss.link(constant)
        self.has_base = base is not None
        self.evidence = evidence_of(outcome.values)
        self.is_rare = evidence_of(outcome.values, RARE_EVENTS) < 1 and not self.loss.robust
        self.start = np.broadcast_to(self.intercept if base is None else base, self.y.shape)
        prediction = self.loss.inverse(self.start)
        mean_loss = self.weight @ self.loss.of(self.y, prediction) / sample.n
        self.divisor, self.unit = (each or 1.0 for each in self.loss.dispersion(mean_loss))
        slope = self.unit * self.loss.link_slope(self.y, prediction)
        # The variance of a log likelihood's slope is its curvature.
        information = (self.weight @ (slope / self.divisor) ** 2).mean() / sample.n
        self.divisor *= max(information, 1e-4)

    def signs(self, directions: np.ndarray) -> np.ndarray:
        """The sign of each monotone input's effect on each column of the score, or 0."""
        return np.outer(directions, [-1, 1] if self.y.shape[1] == 2 else np.ones(self.y.shape[1]))

    def take(self, rows: np.ndarray) -> Self:
        """The objective of some of the rows."""
        part = copy(self)
        part.y, part.weight, part.start = self.y[rows], self.weight[rows], self.start[rows]
        return part

    def score(self, added: np.ndarray) -> np.ndarray:
        """Convert an addition to the score that a fitted model gives, without any base."""
        return self.intercept + self.unit * added

    def value(self, added: np.ndarray) -> float:
        """The total scaled loss."""
        prediction = self.loss.inverse(self.start + self.unit * added)
        return self.weight @ self.loss.of(self.y, prediction) / self.divisor

    def gradient(self, added: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The derivative of `value` by the additions of some rows."""
        prediction = self.loss.inverse(self.start[rows] + self.unit * added)
        slope = self.loss.link_slope(self.y[rows], prediction)
        return slope * (self.weight[rows, None] * (self.unit / self.divisor))


def sampled(X: Matrix, objective: Objective, most: int, seed: int) -> tuple[Matrix, Objective]:
    """The columns and the objective of at most so many random rows."""
    rows = random_rows(np.arange(X.shape[0]), most, seed)
    return X[rows], objective.take(rows)


@dataclass(frozen=True)
class Model:
    """A fitted learner."""

    columns: np.ndarray  # the positions in X of those that it reads
    scorer: Callable[[Matrix], np.ndarray]  # a `Forest` or `Layers`
    rounds: int

    def score(self, X: Table) -> np.ndarray:
        return self.scorer(numbers(X)[:, self.columns])


class StagedFit:
    """A fit that can be trained further, and gives the model of any round that it has reached.

    Each round depends on the training rows alone, so one fit serves several validation sets.
    """

    patience: tuple[float, int]  # it gives up at this multiple of the best round, plus so many
    tolerance = 1e-6  # a smaller share of the loss is no gain
    default_rounds: int  # if no rows can be held out
    columns: np.ndarray
    rows: int  # that it trains on

    def trial(self, X: Table, sample: Sample, base: np.ndarray | None = None) -> Trial:
        """Train until the loss on these validation rows stops falling, and keep each round."""
        loss, y, weight = sample.outcome.loss, sample.outcome.matrix, sample.weight_or_ones
        rows = effective_rows(weight) if self.rows >= FEWEST_TO_TUNE else 0
        events = count_events(sample.outcome.values[sample.weighted_rows])
        factor, more = self.patience
        fewest = 0 if can_judge(rows, events) else self.default_rounds
        least, best, losses = np.inf, 1, {}
        with single_threaded_blas():
            for rounds, score in self.staged_scores(numbers(X)[:, self.columns]):
                prediction = loss.inverse(score if base is None else base + score)
                losses[rounds] = weight @ loss.of(y, prediction)
                if losses[rounds] < least * (1 - self.tolerance):
                    least, best = losses[rounds], rounds
                elif rounds >= max(factor * best + more, fewest):
                    break
        reached, found = np.array(list(losses)), np.array(list(losses.values()))
        curve = Curve(reached, found, rows, events, self.tolerance)
        return Trial(curve, self.snapshots(list(losses)), self.default_rounds)

    def stopped_on(self, X: Table, sample: Sample, base: np.ndarray | None = None) -> Model:
        """The model of the round that does best on these validation rows."""
        trial = self.trial(X, sample, base)
        return trial.at(best_rounds([trial.curve]))

    def model_at(self, rounds: int | None) -> Model:
        """The model after so many rounds, or the default number, or as many as can be trained."""
        with single_threaded_blas():
            reached = self.train_until(rounds or self.default_rounds)
            return Model(self.columns, self.scorer(reached), reached)

    def snapshots(self, rounds: list[int]) -> Callable[[int], Model]:
        """A function from each of these rounds to its model. It holds no training rows."""
        return {each: self.model_at(each) for each in rounds}.__getitem__

    def train_until(self, rounds: int) -> int:
        """Train as far as needed, and return this number or the last round, if that is less."""
        raise NotImplementedError

    def staged_scores(self, X: Matrix) -> Iterator[tuple[int, np.ndarray]]:
        """Train on demand, and yield some rounds in turn, each with its score for these rows."""
        raise NotImplementedError

    def scorer(self, rounds: int) -> Callable[[Matrix], np.ndarray]:
        """The fitted function of a round that has been reached."""
        raise NotImplementedError


class StagedLearnerTraits(Traits):
    supports_early_stopping = True

    @property
    def averages_well(self) -> bool:
        return self.stage.averages


class Learner(BaseEstimator):
    """A learner for any outcome, which takes its loss from the sample and a numeric table."""

    _traits = StagedLearnerTraits

    omit: Sequence[str]  # the coders whose columns it leaves out, behind a Treatment
    averages = True  # whether a stack predicts with its fold models, and not a fit on all rows
    can_be_monotone = False  # whether `_grow` obeys `directions_of(coders)`
    most_rows = np.inf  # of more, it trains on a random sample
    reads = staticmethod(numbers)  # the engine calls it once for all the models of a table

    def start(
        self,
        X: Table,
        sample: Sample,
        seed: int,
        base: np.ndarray | None = None,
        coders: Sequence[str] | None = None,
    ) -> StagedFit:
        """Begin a fit, without the rows of zero weight. `coders` says what made each column."""
        values = numbers(X)
        made_by = np.array(coders or [""] * values.shape[1])
        wanted = self._wanted(values, made_by)
        columns = np.flatnonzero(wanted | ~wanted.any())
        if directions_of(made_by[columns]).any():
            check_monotone_outcome(sample.outcome)
            if not self.can_be_monotone:
                raise ValueError(f"A {type(self).__name__} cannot obey a monotone constraint.")
        rows = sample.weighted_rows
        if len(rows) > self.most_rows:
            rows = random_rows(rows, int(self.most_rows), seed)
        if len(rows) < sample.n:
            values, sample = values[rows], sample.take(rows)
            base = None if base is None else base[rows]
        if sample.n == 0:
            raise ValueError("No training rows of positive weight are left. Use fewer folds.")
        with single_threaded_blas():
            objective = Objective(sample, base)
            fit = self._grow(values[:, columns], objective, seed, made_by[columns])
        fit.columns, fit.rows = columns, sample.n
        fit.default_rounds = max(round(fit.default_rounds * objective.evidence), 1)
        return fit

    def _wanted(self, X: Matrix, coders: np.ndarray) -> np.ndarray:
        return ~np.isin(coders, [*self.omit, "level"])  # a level's number is no quantity

    def _grow(self, X: Matrix, objective: Objective, seed: int, coders: np.ndarray) -> StagedFit:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
