"""What a coder is given (a Context) and what it returns (Recipes).

A recipe names its columns before it is fitted, so that limits are checked before the work. The
context also finds, without y, which column's levels are nested in which: districts in regions.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from nestfit.data.tables import random_rows
from nestfit.treatment.estimation.shrinkage import Parent
from nestfit.treatment.estimation.training import Training
from nestfit.treatment.inputs import FIRST_LEVEL, MISSING, NEW, Ancestor, Level, Pair
from nestfit.treatment.outputs import Output
from nestfit.treatment.survey import Factor, Quantity, Variable

MANY_CLASSES = 10  # above this, a set of columns for each class is too wide to be the default
FEW_SINGLETONS = 20  # so few levels of one row are rare categories, and not identifiers
MIN_FRACTION = 0.02
MOST_INDICATORS, INDICATORS_A_COLUMN = 1_000, 4  # a table may have the greater number
LOOKED_AT = 5_000  # rows
COMPARED = 500  # pairs of rows that share a level
LEAST_EVIDENCE = 8  # the pairs that would differ in the parent, were it unrelated
STRAYS = 0.05  # the share of those that may differ all the same


@dataclass(frozen=True)
class Label:
    """Where an output column came from."""

    name: str
    columns: tuple[str, ...]  # the raw columns that its value depends on
    coder: str
    y_aware: bool = False
    estimate: bool = False  # whether it estimates y, so that only a rise with y is signal
    target: int | None = None  # the class that it speaks of, if there are several
    total: bool = False  # whether it is a model of the whole table

    @property
    def source(self) -> str:
        """The raw column or columns, as the score frame shows them."""
        if self.total:
            return "(all)"
        return self.columns[0] if self.coder == "impact" else " x ".join(self.columns)


@dataclass(frozen=True, eq=False)
class Recipe:
    """Some output columns' labels, and the function that fits them for all folds."""

    labels: Sequence[Label]
    fit: Callable[[Training], Sequence[Output]]  # one output for each label
    table_size: int = 0  # the numbers that it holds for each fit


@dataclass(frozen=True, eq=False)
class Context:
    """What a coder may use to decide which columns exist. It must not use the values of y."""

    variables: Sequence[Variable]
    training: Training
    picked: np.ndarray  # the rows in each Quantity's sample
    coders: Collection[str]  # the names of the built-in ones that are used
    named: Collection[str]  # those that were asked for by name
    automatic: bool  # whether the choice of coders is "auto"
    smoothing: float | None
    min_fraction: float | None  # None is "auto"
    max_pairs: int | None
    collar: float | None
    imputation: Mapping[str, Any]

    @property
    def factors(self) -> list[Factor]:
        return [variable for variable in self.variables if isinstance(variable, Factor)]

    @property
    def coded_factors(self) -> list[Factor]:
        """The factors that get codes: under "auto", not those that are nearly constant.

        Out of fold their codes are next to constant, so a model would scale them up, and then be
        thrown by the full fit's code for the rare level. An indicator says all that they know.
        """
        if not self.automatic:
            return self.factors
        least = min(0.02, 20 / len(self.picked))
        return [f for f in self.factors if not 0 < 1 - f.weight.max() / f.weight.sum() < least]

    @property
    def tested(self) -> bool:
        """Whether a column's own codes are 0 in a fit that finds no sign of an effect."""
        return self.automatic and self.smoothing is None

    def beside(self, coder: str) -> bool:
        """Whether y-aware codes must guard against the negative leak through this coder.

        Whoever names both the coders and the smoothing gets the plain formulas.
        """
        return coder in self.coders and (self.automatic or self.smoothing is None)

    @property
    def least_share(self) -> float:
        return MIN_FRACTION if self.min_fraction is None else self.min_fraction

    def frequent(self, factor: Factor) -> np.ndarray:
        """Which positions have enough weight for an indicator."""
        share = factor.weight / factor.weight.sum()
        enough = (share > 0) & (share >= self.least_share * (1 - 1e-9))
        return enough & ~self.singletons(factor) & ("indicator" in self.coders)

    def common(self, factor: Factor) -> np.ndarray:
        """Which positions have an indicator."""
        frequent = self.frequent(factor)
        return frequent & (frequent.sum() < self._too_many_indicators)

    @cached_property
    def _too_many_indicators(self) -> float:
        """The number of frequent levels from which a factor is left to its impact code.

        It is finite only on a table so wide that indicators would take most of the time and memory.
        """
        if self.min_fraction is not None or "impact" not in self.coders:
            return np.inf
        counts = np.sort([self.frequent(factor).sum() for factor in self.factors])
        most = max(MOST_INDICATORS, INDICATORS_A_COLUMN * len(self.variables))
        return min(counts[np.cumsum(counts) > most], default=np.inf)

    def singletons(self, factor: Factor) -> np.ndarray:
        """Which positions are identifiers of one row, in a column that has many.

        None are, for whoever asks for the plain formulas or for an indicator of every level.
        """
        single = factor.rows == 1
        single[:FIRST_LEVEL] = False
        plain = self.smoothing is not None or self.min_fraction == 0
        return single & (single.sum() > FEW_SINGLETONS and not plain)

    def groups(self, factor: Factor) -> np.ndarray | None:
        """Number the groups of levels that no indicator tells apart. None if there is no guard."""
        if not self.beside("indicator"):
            return None
        common, inherited = self.common(factor), 0
        if factor in self.parents:
            column, parent = self.parents[factor]
            if (above := self.groups(column)) is not None:
                inherited = above[parent.of]
        groups = np.where(common, np.max(inherited) + np.cumsum(common), inherited)
        return groups if groups.any() else None

    @cached_property
    def _nestings(self) -> tuple[dict[Factor, tuple[Factor, Parent]], ...]:
        return find_nestings(self.coded_factors, self.training, self.picked)

    @property
    def parents(self) -> dict[Factor, tuple[Factor, Parent]]:
        """For each nested factor, the one that it is nested in."""
        return self._nestings[0]

    def supplied(self) -> dict[Level, Level | Ancestor]:
        """For each parent, a key that takes a missing or new level from a known child's."""
        keys: dict[Level, Level | Ancestor] = {}
        if self.smoothing is None and ("impact" in self.coders or "joint" in self.coders):
            for factor, (child, parent) in self._nestings[1].items():  # the finest come first
                own = factor.input
                by_child = Ancestor(keys.get(child.input, child.input), own, parent.of)
                given = np.arange(own.size)
                given[MISSING] = NEW
                keys[own] = Ancestor(own, by_child, given)
        return keys

    @property
    def quantities(self) -> list[Quantity]:
        return [variable for variable in self.variables if isinstance(variable, Quantity)]

    def by_target(
        self, name: str, columns: tuple[str, ...], coder: str, estimate: bool = True
    ) -> list[Label]:
        """The labels of a y-aware code: one, or one for each of several classes."""
        classes = self.training.classes
        if classes is None or self.training.targets == 1:
            return [Label(name, columns, coder, True, estimate)]
        return [
            Label(f"{name}_{label}", columns, coder, True, estimate, target)
            for target, label in enumerate(classes)
        ]


def fixed(label: Label, output: Output) -> Recipe:
    """Return the recipe of a column that is the same in every fit."""
    return Recipe([label], partial(_given, output))


def _given(output: Output, training: Training) -> list[Output]:
    return [output]


def find_nestings(
    factors: Sequence[Factor], training: Training, picked: np.ndarray
) -> tuple[dict[Factor, tuple[Factor, Parent]], ...]:
    """Each factor's finest parent, and each factor's coarsest child, both from fine to coarse.

    A district is the child of a region if any two of its rows lie in one region.
    """
    factors = sorted((f for f in factors if f.distinct > 1), key=lambda f: -f.distinct)
    if len(factors) < 2:
        return {}, {}
    rng = np.random.default_rng(0)
    rows = random_rows(picked, LOOKED_AT, rng)
    levels = np.array([training.positions([f.column], f.input, rows) for f in factors])
    chance = np.array([1 - ((f.weight / f.weight.sum()) ** 2).sum() for f in factors])
    distinct = np.array([f.distinct for f in factors])
    parents: dict[Factor, Factor] = {}
    children: dict[Factor, Factor] = {}
    levels = levels[:, rng.permutation(len(rows))]  # or neighbours, often alike, would meet
    for child, own in zip(factors, levels, strict=True):
        order = np.argsort(own, kind="stable")
        same = np.flatnonzero((np.diff(own[order]) == 0) & (own[order[1:]] >= FIRST_LEVEL))
        same = same[:: len(same) // COMPARED + 1]
        differ = (levels[:, order[same]] != levels[:, order[same + 1]]).sum(axis=1)
        expected = chance * len(same)
        fits = (expected >= LEAST_EVIDENCE) & (differ <= STRAYS * expected)
        for j in np.flatnonzero(fits & (distinct < 0.8 * child.distinct)):
            parents.setdefault(child, factors[j])
            children[factors[j]] = child
    link = cache(partial(_parent, training=training))
    return (
        {child: (parent, link(child, parent)) for child, parent in parents.items()},
        {f: (children[f], link(children[f], f)) for f in factors if f in children},
    )


def _parent(child: Factor, parent: Factor, training: Training) -> Parent:
    """The parent that most of a level's rows have."""
    pair, weight = Pair(child.input, parent.input, np.empty(0)), training.sample.weight
    counts = [
        pd.Series(
            pair.combinations(batch)[... if weight is None else weight[batch.rows] > 0]
        ).value_counts(sort=False)
        for batch in training.source.batches([child.column, parent.column])
    ]
    commonest_first = (
        pd.concat(counts).groupby(level=0).sum().sort_values(ascending=False, kind="stable")
    )
    own, above = np.divmod(commonest_first.index.to_numpy(), parent.input.size)
    levels, first = np.unique(own, return_index=True)
    of = np.full(child.input.size, NEW)
    of[levels] = above[first]
    of[:FIRST_LEVEL] = NEW  # missing and pooled levels lie in many
    return Parent(of, parent.input.size)
