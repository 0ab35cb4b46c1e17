"""Gradient-boosted trees, grown by LightGBM and sized to their rows."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, singledispatch
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from nestfit.data.floats import filled
from nestfit.losses import LOG_LOSS, SQUARED_ERROR, Tweedie
from nestfit.models.staged import (
    Learner,
    Matrix,
    Model,
    Objective,
    StagedFit,
    directions_of,
    sampled,
)

if TYPE_CHECKING:
    from lightgbm import Booster

THREADED_CELLS = 500_000  # on a smaller table, threads cost more than they save
MOST_LEVELS = 256
GAIN_ROWS = 10_000  # enough to rank the columns on
# Lines of LightGBM's model text that prediction does not read, and which are most of its size.
UNREAD = re.compile(r"^(tree_sizes|split_gain|leaf_weight|leaf_count|internal_\w+)=.*\n", re.M)
# LightGBM's parameters that change neither the loss nor the form of the trees.
Setting = Literal[
    "bagging_fraction", "bagging_freq", "cat_l2", "cat_smooth", "feature_fraction", "lambda_l1",
    "lambda_l2", "max_bin", "max_depth", "min_data_in_leaf", "min_gain_to_split",
]  # fmt: skip


class Trees(Learner):
    """Gradient-boosted trees for any loss. Missing values and sparse tables are fine.

    Parameters
    ----------
    learning_rate : float
    leaves : int, optional
        By default `breadth` times the root of the number of rows, from 4 to 127.
    breadth : float
    leaf_share : float
        Below 1 it allows leaves of fewer rows, which suit an outcome with little noise.
    column_share : float
        The share of the columns that each split may choose from.
    random_splits : bool
        Try one random threshold in each column, which gives a smoother fit.
    omit : list of coders
        Behind a Treatment, those whose columns it leaves out. It splits "level" as categories.
    max_rounds : int
    settings : dict, optional
        Values for LightGBM's parameters that are a `Setting`.
    """

    can_be_monotone = True

    def __init__(
        self,
        learning_rate: float = 0.1,
        leaves: int | None = None,
        *,
        breadth: float = 0.25,
        leaf_share: float = 1.0,
        column_share: float = 0.5,
        random_splits: bool = False,
        omit: Sequence[str] = (),
        max_rounds: int = 2_000,
        settings: dict[Setting, float] | None = None,
    ) -> None:
        self.learning_rate = learning_rate
        self.leaves = leaves
        self.breadth = breadth
        self.leaf_share = leaf_share
        self.column_share = column_share
        self.random_splits = random_splits
        self.omit = omit
        self.max_rounds = max_rounds
        self.settings = settings

    @property
    def averages(self) -> bool:  # type: ignore[override]
        """Other trees blend as well from one fit on all rows, which predicts five times as fast."""
        return self.random_splits

    def _wanted(self, X: Matrix, coders: np.ndarray) -> np.ndarray:
        wanted = ~np.isin(coders, self.omit)
        if "impact" in coders:  # which serves a column of very many levels better, and is smaller
            for j in np.flatnonzero(coders == "level"):
                wanted[j] &= X[:, j].max() < MOST_LEVELS
        return wanted

    def _grow(self, X: Matrix, objective: Objective, seed: int, coders: np.ndarray) -> StagedFit:
        rows, columns = X.shape
        usual_leaf = np.clip(np.sqrt(rows) / 8, 1, 50)
        fewest = max(usual_leaf * self.leaf_share, min(usual_leaf, 2))
        if (level := objective.loss.quantile) is not None:  # a leaf needs rows on both sides
            fewest = max(fewest, min(4 / min(level, 1 - level), rows / 8))
        settings: dict[Any, Any] = {
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves or int(np.clip(self.breadth * np.sqrt(rows), 4, 127)),
            "min_data_in_leaf": int(fewest),
            "min_data_per_group": int(2 * max(usual_leaf, fewest)),
            "min_data_in_bin": 1 if rows < 200 else 3,
            "lambda_l2": 2.0,
            "feature_fraction_bynode": max(self.column_share, min(2 / columns, 1)),
            "extra_trees": self.random_splits,
            "seed": seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 0 if rows * columns > THREADED_CELLS else 1,
            "verbose": -1,
        }
        settings |= self.settings or {}
        if (directions := directions_of(coders)).any():
            settings["monotone_constraints"] = directions.tolist()
        return BoostingFit(X, objective, settings, coders == "level", self.max_rounds)


def gains(X: Matrix, objective: Objective, seed: int, column_share: float = 1.0) -> np.ndarray:
    """How much of the loss each column removes in a few quick trees."""
    X, objective = sampled(X, objective, GAIN_ROWS, seed)
    quick = Trees(0.2, settings={"max_bin": 63, "feature_fraction": column_share})
    fit = quick._grow(X, objective, seed, np.full(X.shape[1], ""))
    assert isinstance(fit, BoostingFit)
    width = objective.y.shape[1]
    fit.train_until(30 if width <= 2 else max(40 // width, 2))
    return fit.booster.feature_importance("gain")


@dataclass(frozen=True)
class Forest:
    """Fitted trees. The score is `intercept + (the trees' sums) @ loadings`."""

    packed: bytes  # LightGBM's model text, compressed
    rounds: int
    fill: np.ndarray  # for missing values in each column; NaN if the trees learned where they go
    intercept: np.ndarray
    loadings: np.ndarray  # (trees in a round, columns of the score)

    @cached_property
    def booster(self) -> "Booster":
        import lightgbm  # slow to import

        return lightgbm.Booster(model_str=zlib.decompress(self.packed).decode())

    def __call__(self, X: Matrix) -> np.ndarray:
        sums = tree_sums(_filled(X, self.fill), self.booster, 0, self.rounds)
        return self.intercept + sums @ self.loadings

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.packed, self.rounds, self.fill, self.intercept, self.loadings)


def _medians(X: Matrix) -> np.ndarray:
    """The median of each column without missing values, where LightGBM would read one as 0."""
    if sparse.issparse(X):
        return np.full(X.shape[1], np.nan)
    return np.where(np.isnan(X).any(axis=0), np.nan, np.median(X[:: 1 + len(X) // 1_000], axis=0))


def _filled(X: Matrix, fill: np.ndarray) -> Matrix:
    return X if sparse.issparse(X) else filled(X, fill)


@singledispatch
def tree_sums(X: Any, booster: Any, first: int, count: int) -> np.ndarray:
    """The raw scores of `count` rounds of a LightGBM booster, from round `first`."""
    rows = X.shape[0]
    if rows == 0:
        return np.empty((0, booster.num_model_per_iteration()))
    threads = 0 if rows * count > THREADED_CELLS else 1
    sums = booster.predict(X, first, count, raw_score=True, num_threads=threads)
    return np.reshape(sums, (rows, -1))


class LightGBMProblem(NamedTuple):
    settings: dict[str, Any]
    labels: np.ndarray
    init_score: np.ndarray
    loadings: np.ndarray  # from LightGBM's raw scores to the loss's


def _problem(objective: Objective) -> LightGBMProblem:
    """State an objective in LightGBM's terms.

    It holds labels as float32 and has absolute tolerances, so y is brought to a size near 1.
    """
    loss, y, start = objective.loss, objective.y, objective.start
    width = y.shape[1]
    settings: dict[str, Any]
    if width == 2:
        log_odds, loadings = start[:, 1] - start[:, 0], np.array([[-0.5, 0.5]])
        return LightGBMProblem({"objective": "binary"}, y[:, 1], log_odds, loadings)
    if width > 2:
        settings = {"objective": "multiclass", "num_class": width, "max_delta_step": 4.0}
        return LightGBMProblem(settings, y.argmax(axis=1), np.array(start), np.eye(width))
    if isinstance(loss, Tweedie):
        size = loss.inverse(start).mean()
        name = {1.0: "poisson", 2.0: "gamma"}.get(loss.power, "tweedie")
        settings = {"objective": name, "max_delta_step": 2.0, "poisson_max_delta_step": 0.1}
        if name == "tweedie":
            settings["tweedie_variance_power"] = loss.power
        labels = y[:, 0] / size if y.any() else np.ones(len(y))  # it refuses all zeros
        return LightGBMProblem(settings, labels, start[:, 0] - np.log(size), np.eye(1))
    if loss.quantile is not None:
        settings = {"objective": "quantile", "alpha": loss.quantile}
    elif loss in (SQUARED_ERROR, LOG_LOSS):  # one class is a constant under either
        settings = {"objective": "regression"}
    else:
        raise ValueError(
            f"The boosted trees have no objective for the {loss.name} loss. Use other learners, "
            "or add LightGBM's objective for it to `_problem` in nestfit/models/trees.py."
        )
    residuals = (y - start)[:, 0] / objective.unit
    return LightGBMProblem(settings, residuals, np.zeros(len(y)), np.array([[objective.unit]]))


def _first_rounds(model: Model, rounds: int) -> Model:
    """The model with only the trees of its first rounds."""
    forest = model.scorer
    assert isinstance(forest, Forest)
    text = zlib.decompress(forest.packed).decode()
    text = text.partition(f"Tree={rounds * len(forest.loadings)}\n")[0]
    return Model(model.columns, replace(forest, packed=_packed(text), rounds=rounds), rounds)


def _packed(text: str) -> bytes:
    trees = UNREAD.sub("", text.partition("end of trees")[0])
    return zlib.compress((trees + "end of trees\n").encode(), 1)


class BoostingFit(StagedFit):
    """A LightGBM booster in training."""

    patience = 1.15, 25

    def __init__(
        self,
        X: Matrix,
        objective: Objective,
        settings: dict,
        levels: np.ndarray,
        max_rounds: int,
    ) -> None:
        import lightgbm  # slow to import

        self.fill = _medians(X)
        # A bounded step raises the few leaves with events too little, so the level would sink.
        self.to_balance = (X, objective) if objective.is_rare and not objective.has_base else None
        problem = _problem(objective)
        self.loadings = problem.loadings
        settings = {**problem.settings, "metric": "none", **settings}
        rows = lightgbm.Dataset(
            X,
            problem.labels,
            weight=objective.weight if np.ptp(objective.weight) else None,
            init_score=problem.init_score,
            categorical_feature=np.flatnonzero(levels).tolist(),
            params=settings,
        )
        self.booster = lightgbm.Booster(settings, rows)
        self.intercept, self.max_rounds = objective.intercept, max_rounds
        self.default_rounds = max(round(5 / settings["learning_rate"]), 1)
        self.grown = self.failures = 0

    def train_until(self, rounds: int) -> int:
        # With sampled columns, one round that finds no split does not mean that none will.
        while self.grown < min(rounds, self.max_rounds) and self.failures < 10:
            self.failures = self.failures + 1 if self.booster.update() else 0
            self.grown = self.booster.current_iteration()
        return min(self.grown, rounds)

    def staged_scores(self, X: Matrix) -> Iterator[tuple[int, np.ndarray]]:
        score, done, wanted = self.intercept, 0, 1
        X = _filled(X, self.fill)
        while (rounds := self.train_until(wanted)) > done:
            score = score + tree_sums(X, self.booster, done, rounds - done) @ self.loadings
            yield rounds, score
            done, wanted = rounds, rounds + 5 + rounds // 16

    def snapshots(self, rounds: list[int]) -> Callable[[int], Model]:
        if self.to_balance:
            return super().snapshots(rounds)
        return partial(_first_rounds, self.model_at(rounds[-1]))

    def scorer(self, rounds: int) -> Forest:
        packed = _packed(self.booster.model_to_string(num_iteration=rounds))
        forest = Forest(packed, rounds, self.fill, self.intercept, self.loadings)
        if self.to_balance:
            X, objective = self.to_balance
            scores, loss = forest(X), objective.loss
            share = objective.weight / objective.weight.sum()
            shift = loss.balance(scores, share, loss.inverse(self.intercept))
            forest = replace(forest, intercept=self.intercept + shift)
        return forest
