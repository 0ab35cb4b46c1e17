"""The built-in offset branch, which learns from the surprise in the new columns: z - E[z | x].

The trunk knows the effects of x, and with them as much of z's as x predicts. What it leaves follows
the rest of z. So the branch is shown z, its surprise and the trunk's score, and no old column: on
a few new rows, those would mostly add noise.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from nestfit.boosting.setup import OFFSET, Setup
from nestfit.data.floats import ratio
from nestfit.data.sample import Sample
from nestfit.data.tables import Table
from nestfit.engine.nodes import Average
from nestfit.engine.planned import Crossed
from nestfit.engine.scope import Scope
from nestfit.losses import Loss, margins
from nestfit.models.glm import Kernel
from nestfit.models.layers import PiecewiseLinearEncoder, blocks, dense, pieces_for, strongest
from nestfit.models.libraries import MEMBERS, Size
from nestfit.models.staged import Learner, Objective, numbers
from nestfit.treatment.treatment import Treatment

CODERS = ["clean", "missing", "indicator", "rank", "impact", "text"]  # each reads one column
PIECES = 4  # of each old column
PREDICTORS = 12  # of those pieces, for each new column
PENALTIES = 4.0 ** np.arange(-1, 8)
MOST_ROWS = 5_000  # plenty for so few weights

# Given a training set, the trunk's scores for all its rows.
Trunk = Callable[[Scope], Crossed]


@dataclass(frozen=True)
class Surprise:
    """From a treated table and the trunk's prediction, makes z, z - E[z | x] and that score."""

    late: np.ndarray  # the positions of z
    is_discrete: np.ndarray  # for each of those
    encoder: PiecewiseLinearEncoder  # of x
    weights: np.ndarray
    intercept: np.ndarray
    loss: Loss

    @classmethod
    def fit(cls, X: Table, sample: Sample, treatment: Treatment, names: list[str]) -> Self:
        """Regress the outputs of the columns with these `names` on the other outputs."""
        rows = sample.weighted_rows
        rows = rows[:: -(-len(rows) // MOST_ROWS)]
        X, coders = dense(numbers(X)[rows]), np.array(list(treatment.coders_.values()))
        is_late = np.isin(np.asarray(treatment.score_frame_["source"]), names)
        pieces, late = pieces_for(coders, PIECES) * ~is_late, np.flatnonzero(is_late)
        encoder = PiecewiseLinearEncoder.fit(X, Objective(sample.take(rows), None), pieces)
        x, z = encoder(X), X[:, late]
        weights = _adaptive_ridge(x - x.mean(axis=0), z - z.mean(axis=0))
        intercept = z.mean(axis=0) - x.mean(axis=0) @ weights
        used = np.union1d(0, np.flatnonzero(weights.any(axis=1)))
        encoder = PiecewiseLinearEncoder(*(getattr(encoder, f.name)[used] for f in fields(encoder)))
        is_discrete = np.isin(coders[late], ("indicator", "missing"))
        return cls(late, is_discrete, encoder, weights[used], intercept, sample.outcome.loss)

    def expected(self, X: np.ndarray) -> np.ndarray:
        """Return E[z | x]."""
        parts = [self.encoder(X[rows]) @ self.weights for rows in blocks(X.shape[0])]
        return np.concatenate(parts) + self.intercept

    def columns(self, z: np.ndarray, expected: np.ndarray, trunk: np.ndarray) -> np.ndarray:
        return np.hstack([z, z - expected, margins(self.loss.link(trunk))])

    def __call__(self, X: Table, trunk: np.ndarray) -> np.ndarray:
        X = dense(numbers(X))
        return self.columns(X[:, self.late], self.expected(X), trunk)


def _adaptive_ridge(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Fit each z on the features with its largest ridge weights, and penalize those less."""
    first = _ridge(x, z)
    weights = np.zeros(first.shape)
    for j, size in enumerate(np.abs(first).T):
        kept = strongest(size, PREDICTORS)
        scale = ratio(size[kept], np.linalg.norm(size[kept]) / np.sqrt(len(kept)))
        weights[kept, j] = scale * _ridge(x[:, kept] * scale, z[:, [j]])[:, 0]
    return weights


def _ridge(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return weights for centred columns, with each z's best penalty by leave-one-out error."""
    left, singular, right = np.linalg.svd(x, full_matrices=False)
    projected, errors = left.T @ z, []
    for penalty in PENALTIES:
        kept = singular**2 / (singular**2 + penalty)
        leverage = 1 / len(x) + left**2 @ kept
        misses = ratio(z - left @ (kept[:, None] * projected), 1 - leverage[:, None])
        errors.append(np.linalg.norm(misses, axis=0))
    penalties = PENALTIES[np.argmin(errors, axis=0)]
    return right.T @ (singular[:, None] / (singular[:, None] ** 2 + penalties) * projected)


def treated(scope: Scope) -> Scope:
    """Return the scope behind the Treatment that the offset and the imputed part share."""
    return scope.behind("treatment", Treatment(CODERS), shared=True)


def surprises(fold: Scope, setup: Setup, trunk: Trunk) -> Crossed:
    """Plan the branch's columns for the new rows of a `treated` training set."""
    given, t = fold.columns(), trunk(fold)
    new = given.rows & t.rows & setup.new
    arguments = given.on(new), fold.sample_of(new), given.fit.model, setup.late_names
    made = fold.join(fold.compute(Surprise.fit, *arguments), given.of(new), t.of(new))
    # The columns mean the same in every fold, so one fit of them serves all the fold models.
    return replace(made, fit=replace(made.fit, design=given.fit.design))


def branch_learners(setup: Setup, scope: Scope) -> dict[str, Learner]:
    size = Size(len(scope.weighted_rows & setup.new), scope.sample.outcome.width)
    trees = {name: MEMBERS[name](size) for name in ("random_booster", "forest")}
    return trees | {"kernel": Kernel()}


def mean_of(scope: Scope, name: str, learners: Mapping[str, Learner]) -> Crossed:
    """Plan the plain mean of these learners. The new rows are too few to choose weights as well."""
    if scope.loss.quantile is not None:  # a forest estimates the mean
        learners = {own: each for own, each in learners.items() if own != "forest"}
    members = [scope.validate(f"{name}/{own}", learner) for own, learner in learners.items()]
    return scope.join(Average(scope.loss), *members)


def fit_on_surprise(setup: Setup, scope: Scope, trunk: Trunk) -> Crossed:
    """Plan the offset branch. `scope` has all rows, and folds of the new ones."""
    columns = treated(scope).reading(lambda fold: surprises(fold, setup, trunk))
    return mean_of(columns.offset(trunk), OFFSET, branch_learners(setup, scope))
