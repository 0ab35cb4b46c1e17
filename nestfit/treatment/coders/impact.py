"""Target encoding of levels: the impact, deviation and pairs coders.

An impact code is a level's shrunk mean of y less the overall mean, on the loss's link scale: a
plain difference, a log relativity, or for classes a log odds ratio. Under a loss that asks for a
quantile, it is the level's shrunk quantile less the overall one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from nestfit.data.floats import effective_rows, ratio
from nestfit.treatment.coders.basic import fit_prevalence
from nestfit.treatment.estimation.backfitting import Effects, backfit
from nestfit.treatment.estimation.guards import beside_indicators, by_majority, steadied
from nestfit.treatment.estimation.shrinkage import (
    MOST_SMOOTHING,
    LevelEstimate,
    Parent,
    estimates,
    exceedances,
    levels_differ,
    shrunk_quantiles,
    smoothing_of,
)
from nestfit.treatment.estimation.training import Sums, Training, by_level, dot
from nestfit.treatment.inputs import NEW, Ancestor, Batch, Bin, Key, Level, Pair
from nestfit.treatment.outputs import Lookup, Output, Sum
from nestfit.treatment.recipe import MANY_CLASSES, Context, Label, Recipe
from nestfit.treatment.survey import Factor

MOST_COLUMNS = 200  # with many classes, more than this are summed into one for each class
MOST_PAIRS = 32
ROWS_FOR_A_PAIR = 250  # on a small table, pairs add more noise than they can find signal
FEWEST_CELLS = 30  # a tree finds a smaller table of combinations by itself
MANY_CELLS = 5_000  # then cells are too thin to test, and it says something that one is unusual
LEAST_NOISE = 0.5  # the variance in a cell, over that in an average one
EVIDENCE = 4  # the standard errors by which an interaction must show


@dataclass(frozen=True, eq=False)
class _Tier:
    """A column, or one of its ancestors."""

    factor: Factor
    key: Level | Ancestor
    groups: np.ndarray | None  # that the indicators tell apart
    parent: Parent | None
    tested: bool  # whether its codes are 0 unless its levels differ


def impact(context: Context) -> Iterator[Recipe]:
    """Make each factor's impact code, or with very many classes one total for each class."""
    factors, targets = context.coded_factors, context.training.targets
    families = [_tiers(factor, factor.input, context) for factor in factors]
    summed = context.automatic and targets > MANY_CLASSES and len(factors) > 1
    if summed and targets * len(factors) > MOST_COLUMNS:
        labels = context.by_target("impact_total", tuple(f.column for f in factors), "impact")
        fit = partial(
            _fit_impact,
            [[replace(own[0], parent=None, tested=False)] for own in families],
            context.smoothing,
        )
        size = targets * sum(factor.input.size for factor in factors)
        yield Recipe([replace(label, total=True) for label in labels], fit, size)
        return
    for factor, tiers in zip(factors, families, strict=True):
        columns = tuple(tier.factor.column for tier in tiers)
        labels = context.by_target(f"{factor.name}_impact", columns, "impact")
        yield Recipe(
            labels, partial(_fit_impact, [tiers], context.smoothing), targets * factor.input.size
        )


def _tiers(factor: Factor, key: Level | Ancestor, context: Context) -> list[_Tier]:
    if context.smoothing is not None or factor not in context.parents:
        return [_Tier(factor, key, context.groups(factor), None, context.tested)]
    column, parent = context.parents[factor]
    above = _tiers(column, Ancestor(key, column.input, parent.of), context)
    return [_Tier(factor, key, context.groups(factor), parent, context.tested), *above]


def _fit_impact(
    families: Sequence[Sequence[_Tier]], smoothing: float | None, training: Training
) -> list[Output]:
    steps = [step for tiers in families for step in _steps(tiers, smoothing, training)]
    by_target = [
        tuple(Lookup(key, table[k]) for key, table in steps) for k in range(training.targets)
    ]
    ones, zeros = np.ones((training.fit_count, len(steps))), np.zeros(training.fit_count)
    return [terms[0] if len(terms) == 1 else Sum(terms, ones, zeros) for terms in by_target]


def _steps(
    tiers: Sequence[_Tier], smoothing: float | None, training: Training
) -> Iterator[tuple[Key, np.ndarray]]:
    """Yield each tier's codes less its parent's. Their sum is the code, also for a new level."""
    sums = level_sums([tiers[0].factor.column], tiers[0].factor.input, training)
    training.level_totals[tiers[0].factor.input] = sums.of_all_rows()
    parents = [tier.parent for tier in tiers if tier.parent]
    found = estimates(sums, smoothing, training.loss.least_smoothing, parents)
    sizes = [(sums.weight, sums.rows)]
    for parent in parents:
        weight, rows = (by_level(parent.of, own, parent.size) for own in sizes[-1])
        sizes.append((weight, rows))
    above, columns = None, [tier.factor.column for tier in tiers]
    for tier, own, (weight, rows) in reversed(list(zip(tiers, found, sizes, strict=True))):
        key, effect = tier.key, own.effect
        step = codes = codes_of(columns, key, own, training)
        if tier.parent and above:
            parent_codes, parent_effect = (table[..., tier.parent.of] for table in above)
            if training.loss.robust:
                codes = codes + (1 - own.credibility) * parent_codes
            step, effect = codes - parent_codes, effect - parent_effect
        step[..., NEW] = codes[..., NEW] = 0
        above = codes, own.effect
        if tier.groups is not None:
            squares = dot(rows, effect, effect)
            step = beside_indicators(step, weight, rows, tier.groups, squares, sums.within)
        if tier.tested:
            step = np.where(levels_differ(own.sums, tier.parent), step, 0)
        yield key, steadied(step, weight) if smoothing is None else step


def level_sums(columns: Sequence[str], key: Key, training: Training) -> Sums:
    """Return the sums from which each level's credibility is estimated."""
    return (
        exceedances(columns, key, training) if training.loss.robust else training.sums(columns, key)
    )


def codes_of(
    columns: Sequence[str], key: Key, found: LevelEstimate, training: Training
) -> np.ndarray:
    """Turn the levels' estimates into codes, on the loss's scale."""
    if training.loss.robust:
        return shrunk_quantiles(columns, key, found.credibility[0], training)[None]
    return training.loss.code(found.effect, training.mean)


def deviation(context: Context) -> Iterator[Recipe]:
    """Make a code for the spread of y within each level."""
    for factor in context.coded_factors:
        labels = context.by_target(f"{factor.name}_deviation", (factor.column,), "deviation", False)
        fit = partial(_fit_deviation, factor, context.groups(factor))
        yield Recipe(labels, fit, len(labels) * factor.input.size)


def _fit_deviation(factor: Factor, groups: np.ndarray | None, training: Training) -> list[Lookup]:
    """The standard deviation of y within a level, less the pooled one.

    The pooled variance counts as one more row, so a level with one row is neutral.
    """
    key, given = factor.input, training.sample.weight

    def terms(batch: Batch) -> tuple[np.ndarray, list]:
        mean_weight = None if given is None else given[batch.rows]
        square = [training.centred(batch.rows) ** 2] if training.classes is None else []
        return batch[key], [None, mean_weight, *square]

    (by_cell, mean_weight, *second), (first,) = training.cell_sums(
        [factor.column], key.size, terms, 1
    )
    weight = training.trains @ by_cell
    rows = ratio(weight**2, training.trains @ mean_weight)
    means = ratio(training.residual(by_cell, first), weight)
    if second:
        spread = ratio(training.squares(by_cell, first, second[0]), weight) - means**2
    else:
        spread = (training.mean + means) * (1 - training.mean - means)
    freedom = np.maximum(rows - 1, 0)
    squares = np.where(freedom > 1e-9, np.maximum(spread, 0) * rows, 0)
    pooled = ratio(squares.sum(axis=-1, keepdims=True), freedom.sum(axis=-1, keepdims=True))
    codes = np.sqrt((squares + pooled) / (freedom + 1)) - np.sqrt(pooled)
    codes[:, np.count_nonzero(weight, axis=-1) < 2] = 0
    codes = beside_indicators(codes, weight, rows, groups, dot(rows, codes, codes), pooled)
    return [Lookup(key, table) for table in steadied(codes, weight)]


@dataclass(frozen=True, eq=False)
class _Side:
    """One column of a pair: a factor, or a number with few values."""

    name: str
    column: str
    key: Level | Bin
    weight: np.ndarray

    @property
    def distinct(self) -> int:
        return int(np.count_nonzero(self.weight))

    @property
    def variety(self) -> float:
        """The number of equally common levels at which two rows would match as often."""
        return round(float(effective_rows(self.weight)), 6)


def pairs(context: Context) -> Iterator[Recipe]:
    """Make impact codes for pairs of columns. Which pairs get one is decided without y."""
    batch, weight = context.training.source.whole, context.training.sample.weight
    assert batch is not None
    live = None if weight is None or weight.all() else weight > 0
    n = batch.n if live is None else int(np.count_nonzero(live))
    automatic = context.automatic and context.max_pairs is None
    budget = context.max_pairs
    if budget is None:
        budget = min(MOST_PAIRS, n // ROWS_FOR_A_PAIR) if automatic else MOST_PAIRS
        budget = max(budget // context.training.targets, 0 if automatic else 1)
    candidates = _candidates(context, batch, n, budget, FEWEST_CELLS if automatic else 0)
    chosen: list[tuple[_Side, _Side, Pair]] = []
    while candidates and (room := budget - len(chosen)):
        tried, candidates = candidates[:room], candidates[room:]
        made = context.training.source.map(
            lambda two: _pair(two[0], two[1], batch, live, n if automatic else None), tried
        )
        chosen += [(*two, pair) for two, pair in zip(tried, made, strict=True) if pair]
    tested = automatic or context.beside("indicator")
    for first, second, pair in chosen:
        columns = tuple(dict.fromkeys([first.column, second.column]))
        name = f"{first.name}_x_{second.name}"
        labels = context.by_target(f"{name}_impact", columns, "pairs")
        fit = partial(
            _fit_pair, columns, pair, context.smoothing, tested and pair.size <= MANY_CELLS
        )
        yield Recipe(labels, fit, len(labels) * pair.size)
        if context.automatic and pair.size > MANY_CELLS:
            label = Label(f"{name}_prevalence", columns, "prevalence")
            yield Recipe([label], partial(fit_prevalence, columns, pair), pair.size)


def _fit_pair(
    columns: tuple[str, ...], pair: Pair, smoothing: float | None, tested: bool, training: Training
) -> list[Output]:
    """Fit a pair's impact code. If `tested`, it is 0 unless there is a sign of an interaction.

    Without one, it would be a noisy copy of its columns' codes.
    """
    sums = level_sums(columns, pair, training)
    shown = by_majority(_interaction(pair, sums, training) >= EVIDENCE) if tested else np.True_
    table = np.zeros(sums.means.shape)
    if shown.any():
        found = estimates(sums, smoothing, training.loss.least_smoothing)[0]
        table = np.where(shown, codes_of(columns, pair, found, training), 0)
        table = steadied(table, sums.weight) if smoothing is None else table
    return [Lookup(pair, own) for own in table]


def _interaction(pair: Pair, sums: Sums, training: Training) -> np.ndarray:
    """The chi-squared of the cells about two shrunk main effects, standardized."""
    rows, left = sums.rows, sums.means.copy()
    least = 1e-9 * ratio(dot(rows, left, left), dot(rows)) + 1e-300
    freedom, sides = np.count_nonzero(rows, axis=-1, keepdims=True) - 1.0, []
    for level in np.divmod(np.append(0, pair.seen), pair.second.size):
        level = np.unique(level, return_inverse=True)[1]
        size = by_level(level, rows)
        means = ratio(by_level(level, rows * left), size)
        prior = smoothing_of(replace(sums, weight=size, rows=size, means=means))
        sides.append(Effects(level, rows, size, np.clip(prior, 1e-3, MOST_SMOOTHING)))
        freedom = freedom - dot(size / (size + sides[-1].prior))
    backfit(left, sides, 3)
    freedom = np.maximum(freedom, 1)
    # A class or a count varies most where the main effects expect most of it.
    unit, mean = training.loss.code_unit, training.mean
    noise = np.maximum(ratio(unit(mean + sums.means - left), unit(mean)), LEAST_NOISE)
    excess = dot(rows, left, left / noise) / np.maximum(sums.within, least)
    return (excess - freedom) / np.sqrt(2 * freedom * (1 + ratio(freedom, sums.freedom)))


def _candidates(
    context: Context, batch: Batch, n: int, budget: int, fewest_cells: int
) -> list[tuple[_Side, _Side]]:
    """List the pairs worth trying, those with the most well-filled cells first."""
    if not budget:
        return []
    sides = [_Side(f.name, f.column, f.input, f.weight) for f in context.coded_factors]
    for quantity in context.quantities:
        if quantity.levels is not None:  # so few values may well be codes, such as a month
            key = Bin(quantity.input, (quantity.levels[1:] + quantity.levels[:-1]) / 2)
            weight = np.bincount(batch[key], context.training.sample.weight)
            sides.append(_Side(quantity.name, quantity.column, key, weight))
    variety = {side: side.variety for side in sides if 1 < side.distinct < n}
    distinct = {side: side.distinct for side in variety}

    def promise(first: float, second: float) -> float:
        return (first - 1) * (second - 1) * (n / (n + 5 * first * second)) ** 2

    best = sorted(variety, key=lambda side: -promise(variety[side], variety[side]))[: budget + 8]
    found = [
        (first, second)
        for first, second in combinations([side for side in variety if side in best], 2)
        if distinct[first] * distinct[second] >= fewest_cells
    ]
    return sorted(found, key=lambda two: -promise(variety[two[0]], variety[two[1]]))[: 2 * budget]


def _pair(
    first: _Side, second: _Side, batch: Batch, live: np.ndarray | None, n: int | None
) -> Pair | None:
    """Return the key of the two sides' combinations.

    Given the number of rows n, return None if one side nests in the other or few cells recur.
    """
    pair = Pair(first.key, second.key, np.empty(0))
    combined = pair.combinations(batch)
    found, pair.seen = pd.factorize(combined if live is None else combined[live])
    if n and not 1.1 * max(first.distinct, second.distinct) <= len(pair.seen) <= 0.8 * n:
        return None
    if live is None:
        batch.values[pair] = (found + 1).astype(np.min_scalar_type(pair.size))
    return pair
