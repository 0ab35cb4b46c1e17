"""Ridge-penalized generalized linear models: on the columns' pieces, or on random features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, optimize

from nestfit.models.layers import (
    Layer,
    Layers,
    PiecewiseLinearEncoder,
    blocks,
    forward,
    hidden,
    pieces_for,
)
from nestfit.models.staged import Learner, Matrix, Objective, StagedFit, directions_of
from nestfit.models.trees import gains


class Linear(Learner):
    """A ridge-penalized generalized linear model for any loss. Each round lowers the penalty.

    Parameters
    ----------
    pieces : int
        With more than one, each number also gets a piecewise linear curve.
    omit : list of coders
        Behind a Treatment, those whose columns it leaves out.
    """

    averages = False
    can_be_monotone = True
    most_rows = 60_000  # plenty for a few hundred weights

    def __init__(self, pieces: int = 1, *, omit: Sequence[str] = ()) -> None:
        self.pieces = pieces
        self.omit = omit

    def _grow(self, X: Matrix, objective: Objective, seed: int, coders: np.ndarray) -> StagedFit:
        pieces = pieces_for(coders, self.pieces)
        encoder = PiecewiseLinearEncoder.fit(X, objective, pieces, piece_scale=0.5)
        penalties = X.shape[0] * 16 / 4.0 ** np.arange(12)
        directions = directions_of(coders)[encoder.source]
        return RidgePath(X, encoder, objective, penalties, directions=directions)


class Lasso(Linear):
    """As `Linear`, with an L1 penalty: for many columns of which few matter."""

    can_be_monotone = False
    most_rows = 20_000

    def _grow(self, X: Matrix, objective: Objective, seed: int, coders: np.ndarray) -> StagedFit:
        encoder = PiecewiseLinearEncoder.fit(X, objective, pieces_for(coders, self.pieces))
        path = LassoPath(X, encoder, objective, 0.75 ** np.arange(1, 19))
        # The path begins below the least penalty that keeps every weight at 0.
        pull = path.design.T @ objective.gradient(np.zeros(objective.y.shape))
        path.penalties *= np.abs(pull).max()
        # The universal threshold of Donoho and Johnstone.
        threshold = np.sqrt(2 * X.shape[0] * np.log(len(encoder.source) + 1))
        path.default_rounds = max(int((path.penalties > threshold / 2).sum()), 1)
        return path


class Kernel(Learner):
    """Kernel ridge for any loss, on random ReLU features that approximate an arc-cosine kernel.

    A column's length scale shrinks with its gain in a few quick trees. Unlike exact kernel ridge,
    it takes time linear in the rows, and does not keep them.

    Parameters
    ----------
    features : int
    pieces : int
        With more than one, each number is also cut into linear pieces, for a more local fit.
    omit : list of coders
        Behind a Treatment, those whose columns it leaves out.
    """

    averages = False
    most_rows = 20_000

    def __init__(self, features: int = 200, pieces: int = 1, *, omit: Sequence[str] = ()) -> None:
        self.features = features
        self.pieces = pieces
        self.omit = omit

    def _grow(self, X: Matrix, objective: Objective, seed: int, coders: np.ndarray) -> StagedFit:
        gain = gains(X, objective, seed)
        relevance = (gain if gain.any() else gain + 1) ** 0.35
        pieces = self.pieces * (relevance > 0)
        encoder = PiecewiseLinearEncoder.fit(X, objective, pieces, piece_scale=0.7)
        relevance = relevance[encoder.source] + np.finfo(np.float32).tiny
        encoder = replace(encoder, scale=encoder.scale * np.linalg.norm(relevance) / relevance)
        inputs = encoder.in_blocks(X, float)
        # The fit stays level beyond the bulk of the rows, where a curve would be a wild guess.
        low, high = encoder.centre + encoder.scale * np.quantile(inputs, [0.005, 0.995], axis=0)
        encoder = replace(encoder, low=low, high=high)

        weights, bias = self._random_layer(inputs, np.random.default_rng(seed))
        # The inputs also pass through, raised to where ReLU is linear.
        raised = (encoder.centre - encoder.low) / encoder.scale
        layer = np.hstack([weights, np.eye(len(raised))]), np.append(bias, raised)
        return RidgePath(X, encoder, objective, 64 / 4.0 ** np.arange(11), fixed=[layer])

    def _random_layer(self, inputs: np.ndarray, rng: np.random.Generator) -> Layer:
        """Random projections, each of which has its kink at a random row and is 0 at the mean."""
        weights = rng.normal(size=(inputs.shape[1], self.features))
        projected = inputs @ weights
        kinks = projected[rng.integers(len(inputs), size=self.features), np.arange(self.features)]
        factor = np.copysign(2 / self.features**0.5, kinks)
        factor /= np.maximum(projected.std(axis=0), 1e-3)
        return weights * factor, -kinks * factor


class RidgePath(StagedFit):
    """A ridge fit for each of some falling penalties, on the encoding or on `fixed` layers of it.

    A solution is a matrix with a row for each feature, and the intercept in its last row. With
    `directions`, each feature's weight keeps that sign, unless it is 0.
    """

    patience = 1, 2
    tolerance = 2e-5

    def __init__(
        self,
        X: Matrix,
        encoder: PiecewiseLinearEncoder,
        objective: Objective,
        penalties: np.ndarray,
        fixed: Sequence[Layer] = (),
        directions: np.ndarray | None = None,
    ) -> None:
        self.encoder, self.objective = encoder, objective
        self.penalties, self.fixed = penalties, fixed
        self.default_rounds = int(np.count_nonzero(penalties > 3))
        self.design = hidden(encoder.in_blocks(X, float), fixed)
        size = self.design.shape[1] + 1
        self.gram = np.zeros((size, size))
        for rows in blocks(len(self.design)):
            root = np.sqrt(objective.weight[rows, None])
            weighted = np.hstack([self.design[rows] * root, root])
            self.gram += weighted.T @ weighted
        self.solutions = [np.zeros((size, objective.y.shape[1]))]
        self.signs = objective.signs(np.zeros(size) if directions is None else np.r_[directions, 0])
        # Bounded weights are preconditioned one by one, so that their bounds stay a box.
        free = self.signs[:, 0] == 0
        self.gram *= np.outer(free, free) | np.eye(size, dtype=bool)

    def train_until(self, rounds: int) -> int:
        rounds = min(rounds, len(self.penalties))
        while len(self.solutions) <= rounds:
            self.solutions.append(self._solve(self.penalties[len(self.solutions) - 1]))
        return rounds

    def staged_scores(self, X: Matrix) -> Iterator[tuple[int, np.ndarray]]:
        design = hidden(self.encoder.in_blocks(X, float), self.fixed)
        for rounds in range(1, len(self.penalties) + 1):
            solution = self.solutions[self.train_until(rounds)]
            yield rounds, self.objective.score(forward(design, [_as_layer(solution)]))

    def scorer(self, rounds: int) -> Layers:
        last = _as_layer(self.solutions[rounds])
        added = forward(self.design, [last])
        return Layers.of(self.encoder, [*self.fixed, last], added, self.objective)

    def _solve(self, penalty: float) -> np.ndarray:
        """L-BFGS from the last solution, preconditioned by the Gram matrix's Cholesky factor."""
        last = self.solutions[-1]
        ridge = np.append(np.full(len(last) - 1, penalty), 0)
        root = linalg.cholesky(self.gram + np.diag(ridge), check_finite=False)
        solve = partial(linalg.solve_triangular, root, check_finite=False)

        def cost(step: np.ndarray) -> tuple[float, np.ndarray]:
            solution = last + solve(step.reshape(last.shape))
            added = forward(self.design, [_as_layer(solution)])
            shrinkage = ridge[:, None] * solution
            by_row = self.objective.gradient(added)
            gradient = np.vstack([(by_row.T @ self.design).T, by_row.sum(axis=0)]) + shrinkage
            value = self.objective.value(added) + np.vdot(solution, shrinkage) / 2
            return value, solve(gradient, trans="T").ravel()

        # It ends when a step gains under about 0.05 of the log likelihood.
        options = {"maxiter": 25, "ftol": min(0.05 / len(self.design), 1e-4), "gtol": 1e-6}
        start = np.zeros(last.size)
        to_zero = -last * np.diag(root)[:, None]
        low = np.where(self.signs > 0, to_zero, -np.inf).ravel()
        high = np.where(self.signs < 0, to_zero, np.inf).ravel()
        bounds = optimize.Bounds(low, high) if self.signs.any() else None
        step = optimize.minimize(
            cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
        solution = last + solve(step.reshape(last.shape))
        return np.where(solution * self.signs < 0, 0, solution)  # by rounding


class LassoPath(RidgePath):
    """As `RidgePath`, with L1 penalties."""

    patience = 1, 3

    def _solve(self, penalty: float) -> np.ndarray:
        """L-BFGS-B on the weights' positive and negative parts.

        Only features in use, or whose gradient is near the penalty, take part (the strong rule of
        Tibshirani and others 2012).
        """
        last, rows = self.solutions[-1], len(self.design)
        by_row = self.objective.gradient(forward(self.design, [_as_layer(last)]))
        pull = np.abs(self.design.T @ by_row).max(axis=1)
        active = np.append((pull > 0.6 * penalty) | last[:-1].any(axis=1), True)
        design = np.hstack([self.design[:, active[:-1]], np.ones((rows, 1))])
        l1 = np.append(np.full(design.shape[1] - 1, penalty), 0)[:, None]

        def cost(vector: np.ndarray) -> tuple[float, np.ndarray]:
            positive, negative = vector.reshape(2, -1, last.shape[1])
            added = design @ (positive - negative)
            gradient = design.T @ self.objective.gradient(added)
            value = self.objective.value(added) + (l1 * (positive + negative)).sum()
            return value / rows, np.append(l1 + gradient, l1 - gradient) / rows

        start = np.maximum([last[active], -last[active]], 0).ravel()
        options = {"maxiter": 40, "ftol": min(0.01 / rows, 1e-4)}
        found = optimize.minimize(
            cost, start, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(0), options=options
        )
        solution = np.zeros(last.shape)
        solution[active] = np.subtract(*found.x.reshape(2, -1, last.shape[1]))
        return solution


def _as_layer(solution: np.ndarray) -> Layer:
    return solution[:-1], solution[-1]
