"""Arithmetic crosses: sums, differences, products and ratios of two numbers, chosen with y.

A tree splits on one column at a time, so it needs many splits to follow a margin or a rate that
one cross gives outright.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse

from nestfit.data.floats import filled
from nestfit.data.names import safe_names
from nestfit.data.sample import Sample
from nestfit.folds.splitting import seed_of
from nestfit.models.layers import dense, strongest
from nestfit.models.staged import Matrix, Model, Objective, StagedFit, sampled
from nestfit.models.trees import Trees, gains
from nestfit.treatment.numeric import FoldFit, NumericStep

OPERATIONS = ("plus", "minus", "times", "over")
MOST_OPERANDS = 12
DEFAULT_COUNT = 24
SAMPLED_ROWS = 5_000  # enough to choose crosses on


@dataclass(frozen=True)
class Crosses:
    """Some crosses of a matrix's columns. The arrays have an entry for each."""

    first: np.ndarray
    second: np.ndarray
    operation: np.ndarray  # positions in OPERATIONS, in rising order

    @classmethod
    def of_all_pairs(cls, columns: np.ndarray) -> Self:
        pairs = np.array(list(combinations(columns, 2)), int).reshape(-1, 2)
        first, second = np.tile(pairs, (len(OPERATIONS), 1)).T
        return cls(first, second, np.repeat(np.arange(len(OPERATIONS)), len(pairs)))

    def __len__(self) -> int:
        return len(self.operation)

    def take(self, kept: np.ndarray) -> Self:
        return type(self)(self.first[kept], self.second[kept], self.operation[kept])

    def __call__(self, X: Matrix) -> np.ndarray:
        """The crosses' values. A ratio is missing where its denominator is 0."""
        functions: list[Callable[..., np.ndarray]] = [np.add, np.subtract, np.multiply, _ratio]
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [
                function(dense(X[:, self.first[own]]), dense(X[:, self.second[own]]))
                for k, function in enumerate(functions)
                if (own := self.operation == k).any()
            ]
        return np.hstack([dense(X[:, :0]), *parts])


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / np.where(b == 0, np.nan, b)


def choose_crosses(
    X: Matrix, objective: Objective, seed: int, usable: np.ndarray, count: int
) -> Crosses:
    """Cross the usable columns with the most gain in a quick booster, and let a second choose."""
    X, objective = sampled(X, objective, SAMPLED_ROWS, seed)
    gain = gains(X, objective, seed)
    usable = usable & (gain > 0)
    usable[usable] = [len(np.unique(column)) > 2 for column in dense(X[:, usable]).T]
    operands = strongest(gain * usable, min(MOST_OPERANDS, int(usable.sum())))
    candidates = Crosses.of_all_pairs(operands)
    if not len(candidates):
        return candidates
    rivals = dense(X[:, strongest(gain, 2 * MOST_OPERANDS)])
    gain = gains(np.hstack([candidates(X), rivals]), objective, seed, column_share=0.25)
    gain = gain[: len(candidates)]
    return candidates.take(strongest(gain, min(count, int((gain > 0).sum()))))


class ArithmeticCrosses(NumericStep):
    """Adds sums, differences, products and ratios of pairs of columns, chosen with y.

    A quick booster finds the 12 columns that matter most, and a second one picks among their
    crosses. As a step of a chain, the choice is made again inside each fit. A cross that has no
    value, as where a denominator is 0, gets its median.

    Parameters
    ----------
    count : int
        The most crosses to add.
    task, cv, random_state : as in `Treatment`

    Attributes
    ----------
    lineage_, coders_ : as in `Treatment`

    Examples
    --------
    >>> import numpy as np, pandas as pd, nestfit as nf
    >>> amounts = np.random.default_rng(0).lognormal(size=(500, 3))
    >>> X = pd.DataFrame(amounts, columns=["debt", "income", "rent"])
    >>> nf.ArithmeticCrosses(1).fit(X, X["debt"] > 2 * X["income"]).lineage_["debt_over_income"]
    ('debt', 'income')
    """

    crosses_: Crosses
    medians_: np.ndarray

    def __init__(
        self,
        count: int = DEFAULT_COUNT,
        *,
        task: str = "auto",
        cv: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.count = count
        self.task = task
        self.cv = cv
        self.random_state = random_state

    def _fit_all(self, numbers: np.ndarray, sample: Sample, sources: dict[str, str]) -> None:
        if not (isinstance(self.count, Integral) and self.count >= 1):
            raise ValueError(f"count must be a whole number of 1 or more, not {self.count!r}.")
        rows, given = sample.weighted_rows, list(sources)
        X, objective = filled(numbers[rows], np.nan), Objective(sample.take(rows), None)
        seed, usable = seed_of(self.random_state), np.ones(len(given), bool)
        crosses = self.crosses_ = choose_crosses(X, objective, seed, usable, self.count)
        self.medians_ = np.array([np.median(each[np.isfinite(each)]) for each in crosses(X).T])

        triples = zip(crosses.first, crosses.operation, crosses.second, strict=True)
        made = [(given[a], OPERATIONS[k], given[b]) for a, k, b in triples]
        names = safe_names(map("_".join, made), given)
        self.lineage_ = {name: (column,) for name, column in sources.items()}
        for name, (first, _, second) in zip(names, made, strict=True):
            self.lineage_[name] = tuple(dict.fromkeys([sources[first], sources[second]]))
        self.coders_ = dict.fromkeys(given, "clean") | dict.fromkeys(names, "cross")

    def _fit_fold(self, numbers: np.ndarray, sample: Sample) -> FoldFit:
        """A cross's values do not depend on y, so every fold has the same."""
        return partial(_with_medians, self.crosses_, self.medians_)

    def _apply(self, numbers: np.ndarray) -> np.ndarray:
        return _with_medians(self.crosses_, self.medians_, numbers)


def _with_medians(crosses: Crosses, medians: np.ndarray, X: np.ndarray) -> np.ndarray:
    return np.hstack([X, filled(crosses(filled(X, np.nan)), medians)])


class CrossedTrees(Trees):
    """`Trees` on the columns and on up to 24 crosses of the numbers among them."""

    def _grow(self, X: Matrix, objective: Objective, seed: int, coders: np.ndarray) -> StagedFit:
        crosses = choose_crosses(X, objective, seed, np.isin(coders, ["clean", ""]), DEFAULT_COUNT)
        coders = np.append(coders, [""] * len(crosses))
        return CrossedFit(crosses, super()._grow(_beside(crosses, X), objective, seed, coders))


@dataclass(frozen=True)
class WithCrosses:
    """A fitted score of the columns and then their crosses."""

    crosses: Crosses
    scorer: Callable[[Matrix], np.ndarray]

    def __call__(self, X: Matrix) -> np.ndarray:
        return self.scorer(_beside(self.crosses, X))


class CrossedFit(StagedFit):
    """Another fit, which is given the crosses beside the columns."""

    def __init__(self, crosses: Crosses, inner: StagedFit) -> None:
        self.crosses, self.inner = crosses, inner
        self.patience, self.default_rounds = inner.patience, inner.default_rounds

    def train_until(self, rounds: int) -> int:
        return self.inner.train_until(rounds)

    def staged_scores(self, X: Matrix) -> Iterator[tuple[int, np.ndarray]]:
        return self.inner.staged_scores(_beside(self.crosses, X))

    def scorer(self, rounds: int) -> WithCrosses:
        return WithCrosses(self.crosses, self.inner.scorer(rounds))

    def snapshots(self, rounds: list[int]) -> Callable[[int], Model]:
        self.inner.columns = self.columns
        return partial(_crossed_model, self.crosses, self.inner.snapshots(rounds))


def _crossed_model(crosses: Crosses, model_at: Callable[[int], Model], rounds: int) -> Model:
    model = model_at(rounds)
    return replace(model, scorer=WithCrosses(crosses, model.scorer))


def _beside(crosses: Crosses, X: Matrix) -> Matrix:
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_matrix(crosses(X))], "csr")
    return np.hstack([X, crosses(X)])
