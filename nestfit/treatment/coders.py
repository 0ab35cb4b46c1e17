"""The coders that look at one column at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from nestfit.data.floats import ratio
from nestfit.treatment.inputs import FIRST_LEVEL, MISSING, RARE, Batch, Key
from nestfit.treatment.outputs import Clean, Indicator, IsMissing, Lookup
from nestfit.treatment.recipe import Context, Label, Recipe, fixed
from nestfit.treatment.shrinkage import on_link_scale, shrunk_effects
from nestfit.treatment.survey import Factor, Quantity
from nestfit.treatment.training import Sums, Training


def clean(context: Context) -> Iterator[Recipe]:
    for quantity in context.quantities:
        yield fixed(Label(quantity.name, quantity.column, "clean"), _cleaned(quantity, context))


def _cleaned(quantity: Quantity, context: Context) -> Clean:
    how, collar = context.imputation.get(quantity.column, "mean"), context.collar
    fill, low, high = quantity.mean, None, None
    if collar is not None or how == "median" or callable(how):
        present, weight = ~np.isnan(quantity.sample), context.training.sample.weight
        x = quantity.sample[present] if present.any() else np.array([fill])
        w = None if weight is None or not present.any() else weight[context.picked][present]
        if collar is not None:
            low, high = _quantile(x, w, collar), _quantile(x, w, 1 - collar)
            low, high = (low, high) if collar else (quantity.low, quantity.high)
            x = np.clip(x, low, high)
            fill = np.average(x, weights=w)
        if how == "median":
            fill = _quantile(x, w, 0.5)
        elif callable(how):
            fill = how(x)
    if how == "keep":
        return Clean(quantity.input, None, low, high)
    fill = float(fill if isinstance(how, str) or callable(how) else how)
    if not np.isfinite(fill):
        raise ValueError(f"imputation gave {fill} for {quantity.column!r}. Use a finite number.")
    return Clean(quantity.input, fill, low, high)


def _quantile(x: np.ndarray, w: np.ndarray | None, share: float) -> float:
    """The mean of the weighted quantile from below and from above, as for the usual median."""
    below = np.quantile(x, share, weights=w, method="inverted_cdf")
    above = -np.quantile(-x, 1 - share, weights=w, method="inverted_cdf")
    return float((below + above) / 2)


def missing(context: Context) -> Iterator[Recipe]:
    for quantity in context.quantities:
        if quantity.has_missing:
            label = Label(f"{quantity.column}_missing", quantity.column, "missing")
            yield fixed(label, IsMissing(quantity.input))


def indicator(context: Context) -> Iterator[Recipe]:
    for factor in context.factors:
        share = factor.weight / factor.weight.sum()
        common = np.flatnonzero((share > 0) & (share >= context.min_fraction * (1 - 1e-9)))
        vocabulary, names = factor.input.vocabulary, {MISSING: "missing", RARE: "rare"}
        levels = [
            (False, names[p], p) if p in names else (True, vocabulary.label(p - FIRST_LEVEL), p)
            for p in common.tolist()
        ]
        for real, level, position in sorted(levels):
            name = f"{factor.name}_is_{level[:40]}" if real else f"{factor.name}_{level}"
            label = Label(name, factor.column, "indicator")
            yield fixed(label, Indicator(factor.input, position))


def prevalence(context: Context) -> Iterator[Recipe]:
    for factor in context.coded_factors:
        label = Label(f"{factor.name}_prevalence", factor.column, "prevalence")
        fit = partial(fit_prevalence, [factor.column], factor.input)
        yield Recipe([label], fit, factor.input.size)


def fit_prevalence(columns: Sequence[str], key: Key, training: Training) -> list[Lookup]:
    """A level's share of the weight. Out of fold, so that no row counts itself or the future."""
    weight = training.weights(columns, key)
    total = weight.sum(axis=1, keepdims=True)
    share = ratio(weight, total)
    share[total[:, 0] == 0] = (share[0] ** 2).sum()  # the neutral code is the mean over the rows
    return [Lookup(key, share)]


def impact(context: Context) -> Iterator[Recipe]:
    for factor in context.coded_factors:
        labels = context.by_target(f"{factor.name}_impact", factor.column, "impact")
        fit = partial(fit_impact, [factor.column], factor.input, context.smoothing)
        yield Recipe(labels, fit, len(labels) * factor.input.size)


def fit_impact(
    columns: Sequence[str], key: Key, smoothing: float | None, training: Training
) -> list[Lookup]:
    return impact_of(key, training.sums(columns, key), smoothing, training)


def impact_of(key: Key, sums: Sums, smoothing: float | None, training: Training) -> list[Lookup]:
    """A level's shrunk mean of y less the overall mean, or for classes the log odds ratio."""
    effects = shrunk_effects(training, sums, smoothing)
    if training.classes is not None:
        effects = on_link_scale(effects, training.mean)
    return [Lookup(key, table) for table in effects]


def deviation(context: Context) -> Iterator[Recipe]:
    for factor in context.coded_factors:
        labels = context.by_target(f"{factor.name}_deviation", factor.column, "deviation", False)
        yield Recipe(labels, partial(_fit_deviation, factor), len(labels) * factor.input.size)


def _fit_deviation(factor: Factor, training: Training) -> list[Lookup]:
    """The standard deviation of y within a level, less the pooled one.

    The pooled variance counts as one more row, so a level with one row is neutral.
    """
    key, sums = factor.input, training.sums([factor.column], factor.input)
    means = ratio(sums.residual, sums.weight)
    if training.classes is None:

        def terms(batch: Batch) -> tuple[np.ndarray, list]:
            return batch[key], [training.centred(batch.rows), None]

        (first, weight), (second,) = training.cell_sums([factor.column], key.size, terms, 1)
        shift = training.shift
        squares = training.trains @ second + 2 * shift @ first + shift**2 @ weight
        spread = ratio(squares, sums.weight) - means**2
    else:
        spread = (training.mean + means) * (1 - training.mean - means)
    freedom = np.maximum(sums.rows - 1, 0)
    squares = np.where(freedom > 1e-9, np.maximum(spread, 0) * sums.rows, 0)
    pooled = ratio(squares.sum(axis=-1, keepdims=True), freedom.sum(axis=-1, keepdims=True))
    codes = np.sqrt((squares + pooled) / (freedom + 1)) - np.sqrt(pooled)
    codes[:, np.count_nonzero(sums.weight, axis=-1) < 2] = 0
    return [Lookup(key, table) for table in codes]
