"""Additive models of y: the smooth and joint coders.

"smooth" is a curve of y against one number: a linear spline with knots at quantiles, whose steps
from knot to knot are random effects (a P-spline, after Eilers and Marx). Their variance is chosen
by marginal likelihood.

"joint" has crossed random effects of all factors, net of those curves. A lecturer's impact code
mixes her effect with that of the students who happened to rate her. Her joint effect is what is
left once the other columns have had their share. The model is fitted by backfitting:

    y = mean + sum of factor effects + sum of slope * smooth curve of a number + noise.

Under a log link, the terms add up to the log of y's relativity. For classes it is fitted to rates,
and divided by p (1 - p) to come near the logit scale. For a quantile, y is held within fences.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nestfit.data.floats import ratio
from nestfit.losses import Loss
from nestfit.treatment.estimation.backfitting import Effects, Slopes, Term, backfit, local_scoring
from nestfit.treatment.estimation.guards import (
    beside_indicators,
    by_majority,
    damping,
    is_strong,
    mean_square,
    steadied,
)
from nestfit.treatment.estimation.shrinkage import levels_differ, smoothing_of
from nestfit.treatment.estimation.training import Sums, Training, dot
from nestfit.treatment.inputs import Ancestor, Batch, Distinct, Level
from nestfit.treatment.outputs import Lookup, Output, Spline, Sum
from nestfit.treatment.recipe import MANY_CLASSES, Context, Recipe
from nestfit.treatment.survey import Factor, Quantity

KNOTS = 24
PENALTIES = np.geomspace(1e-1, 1e7, 49)[:, None]
LEAST_RATIO = 0.02  # a curve through rates can dip below 0, which has no logarithm
SWEEPS = 6
BLOCK = 64  # numbers are solved for in blocks, so that time is linear in their count
FEW_LEVELS = 12  # with indicators for all its levels, a factor's own joint effect adds nothing
# A total is net if, of what it explains, factors with more levels have under the first share, and
# the curves' departures from straight lines have over the second.
FINE_SHARE, BENT_SHARE = 0.03, 0.2


def smooth(context: Context) -> Iterator[Recipe]:
    """Make a smooth curve of y against each numeric column."""
    for quantity in context.quantities:
        labels = context.by_target(f"{quantity.name}_smooth", (quantity.column,), "smooth")
        yield Recipe(
            labels, partial(_fit_smooth, quantity, context.picked, context.beside("clean"))
        )


def _fit_smooth(
    quantity: Quantity, picked: np.ndarray, beside_clean: bool, training: Training
) -> list[Spline]:
    knots, heights, *numbers = _by_fit(quantity, picked, training)
    squares, variance, rows = (np.array(own).T[..., None] for own in numbers)
    kept = is_strong(squares, variance, beside_clean * (1 + quantity.has_missing))
    factors = kept * damping(ratio(kept * squares, rows))
    heights = tuple(fit * factors[:, v, 0] + 0.0 for v, fit in enumerate(heights))
    return _curves(quantity, knots, heights, training, on_link_scale=True)


def _curves(
    quantity: Quantity, knots: tuple, heights: tuple, training: Training, on_link_scale: bool
) -> list[Spline]:
    """Return one curve for each target, as a difference from its mean."""
    if on_link_scale:
        by_fit = zip(heights, training.mean[..., 0].T, strict=True)
        heights = tuple(training.loss.code(fit, mean, LEAST_RATIO) for fit, mean in by_fit)
    return [
        Spline(
            quantity.input,
            knots,
            tuple(fit[:-1, k] for fit in heights),
            np.array([fit[-1, k] for fit in heights]),
        )
        for k in range(training.targets)
    ]


def _by_fit(quantity: Quantity, picked: np.ndarray, training: Training) -> Iterator[tuple]:
    """Return the results of `_splines` as tuples with one item for each fit."""
    robust = training.loss.robust
    parts = map(training.fenced, range(training.fit_count)) if robust else [training]
    return zip(*(fit for part in parts for fit in _splines(quantity, picked, part)), strict=True)


def _splines(
    quantity: Quantity, picked: np.ndarray, training: Training
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield each fit's knots, spline heights, explained squares, variance of y and row count."""
    knots = _knots(quantity, picked, training)
    grid = np.unique(np.concatenate(knots))  # every fit's spline is straight between these
    given = training.sample.weight

    def terms(batch: Batch) -> tuple[np.ndarray, list]:
        x = batch[quantity.input]
        place = np.where(np.isnan(x), len(grid), np.interp(x, grid, np.arange(len(grid))))
        segment = place.astype(np.intp)
        along = place - segment
        squares = [] if given is None else [given[batch.rows]]
        return segment, [None, along, along**2, *squares]

    moments, products = training.cell_sums([quantity.column], len(grid) + 1, terms, 2)
    residuals = np.array(list(map(training.residual, moments, products)))
    sums = training.trains @ np.array(moments)
    if given is not None:  # count in effective rows, so that the weights' unit does not matter
        unit = ratio(sums[0].sum(axis=1), sums[3].sum(axis=1))[:, None]
        sums, residuals = sums * unit, residuals * unit
    for v, own in enumerate(knots):
        variance = training.variance[:, v, 0]
        yield (
            own,
            *_spline(own, grid, sums[:3, v], residuals[:, :, v], variance),
            variance,
            sums[0, v].sum(),
        )


def _knots(quantity: Quantity, picked: np.ndarray, training: Training) -> list[np.ndarray]:
    """Return each fit's knots, at quantiles of its own training rows."""
    x, rows = quantity.sample[quantity.rising], picked[quantity.rising]
    cells, weight = training.cells[rows], training.sample.weight
    live = True if weight is None else weight[rows] > 0
    knots = []
    for trains in training.trains > 0:
        own = x[trains[cells] & live]
        if len(own) and quantity.levels is None:
            own = own[np.arange(KNOTS + 1) * (len(own) - 1) // KNOTS]
        own = own if len(own) else np.array([quantity.mean])
        knots.append(own[np.append(True, own[1:] != own[:-1])])
    return knots


def _spline(
    knots: np.ndarray,
    grid: np.ndarray,
    sums: np.ndarray,
    residuals: np.ndarray,
    variance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Heights at the knots and for missing values, as (knots + 1, targets); and sums of squares.

    `sums` are of 1, t and t squared in each segment of the grid, where t is how far along it a
    row is, and `residuals` are of y and t * y. Missing values make a last segment.
    """
    count = len(knots)
    rows = sums[0].sum()
    if rows < 3 or (count < 2 and not sums[0, -1]) or not sums[0, :-1].any():
        return np.zeros((count + 1, len(variance))), np.zeros(len(variance))
    # Basis j climbs from 0 to 1 between knots j and j + 1. The last one marks missing values.
    place = np.interp(grid, knots, np.arange(count))
    start = np.zeros((len(grid) + 1, count))
    start[:-1, :-1] = np.clip(place[:, None] - np.arange(count - 1), 0, 1)
    climb = np.zeros_like(start)
    climb[:-2] = np.diff(start[:-1], axis=0)
    typical = ratio(sums[0] @ start + sums[1] @ climb, rows - sums[0, -1])
    start[-1] = typical
    start[-1, -1] = np.sqrt(count)
    centre = (sums[0] @ start + sums[1] @ climb) / rows
    start -= centre
    mixed = start.T * sums[1] @ climb
    gram = start.T * sums[0] @ start + mixed + mixed.T + climb.T * sums[2] @ climb
    sizes, axes = np.linalg.eigh(gram)
    sizes = np.maximum(sizes, 0)
    signal = axes.T @ (start.T @ residuals[0].T + climb.T @ residuals[1].T)
    left = rows * variance - (1 / (sizes + PENALTIES)) @ signal**2
    misfit = (rows - 1) * np.log(np.maximum(left, 1e-6 * rows * variance + 1e-300))
    misfit += np.log1p(sizes / PENALTIES).sum(axis=1, keepdims=True)
    belief = np.exp((misfit.min(axis=0) - misfit) / 2)  # averaging is steadier than the best one
    shrink = (1 / (sizes + PENALTIES)).T @ (belief / belief.sum(axis=0))
    steps = shrink * signal
    heights = start[np.append(np.searchsorted(grid, knots), -1)] @ (axes @ steps)
    return heights, sizes @ steps**2


@dataclass(frozen=True, eq=False)
class _JointModel:
    """The terms and options of the joint model, which are the same in every fit."""

    factors: Sequence[Factor]  # from coarse to fine
    keys: dict[Factor, Level | Ancestor]  # by which the model reads them
    groups: Sequence[np.ndarray | None]  # for each factor, those that indicators tell apart
    shown: Sequence[Factor]  # those whose effect is a column
    quantities: Sequence[Quantity]
    shared: np.ndarray  # for each quantity, the y-blind columns that it has
    picked: np.ndarray
    smoothing: float | None
    tested: bool
    net: bool  # whether the total may leave out what indicators and numbers say


def joint(context: Context) -> Iterator[Recipe]:
    """Make the factors' effects in one additive model of y, and that model's total."""
    factors = shown = [factor for factor in context.coded_factors if factor.distinct > 1]
    quantities = [quantity for quantity in context.quantities if quantity.low < quantity.high]
    targets = context.training.targets
    if context.automatic:
        if not factors or len(factors) + len(quantities) < 2 or targets > MANY_CLASSES:
            return
        shown = [factor for factor in factors if factor.distinct > FEW_LEVELS]
    labels = [
        label
        for factor in shown
        for label in context.by_target(f"{factor.name}_joint", (factor.column,), "joint")
    ]
    used = tuple(dict.fromkeys([f.column for f in factors] + [q.column for q in quantities]))
    labels += [replace(own, total=True) for own in context.by_target("joint_total", used, "joint")]
    factors = sorted(factors, key=lambda factor: factor.distinct)
    groups = [context.groups(factor) for factor in factors]
    shared = np.array([1 + q.has_missing for q in quantities]) * context.beside("clean")
    keys: dict[Factor, Level | Ancestor] = {factor: factor.input for factor in factors}
    for child, (factor, parent) in context.parents.items():  # the finest come first
        keys[factor] = Ancestor(keys[child], keys[factor], parent.of)
    model = _JointModel(
        factors,
        keys,
        groups,
        shown,
        quantities,
        shared,
        context.picked,
        context.smoothing,
        context.tested,
        context.tested and "joint" not in context.named,
    )
    yield Recipe(labels, partial(_fit_joint, model), targets * sum(f.input.size for f in factors))


class _Effect(NamedTuple):
    """One factor's fitted effects. All but `shown` have a value for each level."""

    values: np.ndarray
    weight: np.ndarray
    rows: np.ndarray
    shown: np.ndarray  # whether the factor's own column has it

    @classmethod
    def none(cls, factor: Factor) -> "_Effect":
        zeros = np.zeros(factor.input.size)
        return cls(zeros, zeros, zeros, np.array([True]))


class _JointFit(NamedTuple):
    """The joint model's coefficients, for one target in one training set."""

    effects: list[_Effect]
    slopes: np.ndarray
    centres: np.ndarray  # of the curves
    squares: np.ndarray  # that each curve explains
    variance: float = 0.0  # of the noise
    constant: float = 0.0
    size: float = 0.0  # in effective rows


class _Bend(NamedTuple):
    """A curve less its least-squares line, in one training set. It is 0 for a missing number."""

    heights: np.ndarray
    share: float  # of the curve's variance

    @classmethod
    def of(
        cls, curve: Spline, v: int, x: np.ndarray, values: np.ndarray, w: np.ndarray | None
    ) -> "_Bend":
        """Compute it for fit v, from the curve's values at each row's x."""
        w = np.ones(len(x)) if w is None else w
        whole = w @ (values - np.average(values, weights=w)) ** 2
        known = ~np.isnan(x)
        x, values, w = x[known], values[known], w[known]
        x_mean, mean = ratio(w @ x, w.sum()), ratio(w @ values, w.sum())
        x, values = x - x_mean, values - mean
        slope = ratio(w @ (x * values), w @ x**2)
        heights = curve.heights[v] - mean - slope * (curve.knots[v] - x_mean)
        return cls(heights, float(ratio(w @ (values - slope * x) ** 2, whole)))


def _fit_joint(model: _JointModel, training: Training) -> list[Output]:
    batch, loss = training.source.whole, training.loss
    assert batch is not None
    curves = []
    for quantity in model.quantities:
        knots, heights, *_ = _by_fit(quantity, model.picked, training)
        curves.append(_curves(quantity, knots, heights, training, on_link_scale=loss.log_link))
    neutral = _JointFit(list(map(_Effect.none, model.factors)), *np.zeros((3, len(curves))))

    bends: dict[tuple[Spline, int], _Bend] = {}

    def fit_one(v: int) -> list[_JointFit]:
        rows, fits = training.rows_of(v), [neutral] * training.targets
        if len(rows) < 2:
            return fits
        w = training.weights_of(rows)
        levels = [batch[model.keys[factor]][rows].astype(np.intp) for factor in model.factors]
        numbers = np.empty((len(curves), len(rows)))
        for k in np.flatnonzero(training.variance[:, v, 0] > 0).tolist():
            for j, own in enumerate(curves):
                values, codes = batch[Distinct(own[k].number)]
                numbers[j] = own[k].at(values, v).take(codes[rows])
                if model.net:
                    x = batch[own[k].number][rows]
                    bends[own[k], v] = _Bend.of(own[k], v, x, numbers[j], w)
            fits[k] = _solve(model, loss, training.target(k, v, rows), w, levels, numbers)
        return fits

    by_target = zip(*training.source.map(fit_one, range(training.fit_count)), strict=True)
    columns = [
        _outputs(model, fits, [own[k] for own in curves], bends) for k, fits in enumerate(by_target)
    ]
    return [output for by_class in zip(*columns, strict=True) for output in by_class]


def _bent(curve: Spline, net: np.ndarray, bends: dict[tuple[Spline, int], _Bend]) -> Spline:
    """Return the curve, less its least-squares line in the fits that are `net`."""
    heights = [
        bends[curve, v].heights if net[v] and (curve, v) in bends else own
        for v, own in enumerate(curve.heights)
    ]
    return replace(curve, heights=tuple(heights), missing=np.where(net, 0, curve.missing))


def _outputs(
    model: _JointModel,
    fits: Sequence[_JointFit],
    curves: Sequence[Spline],
    bends: dict[tuple[Spline, int], _Bend],
) -> list[Output]:
    """Return one target's columns: the shown factors' effects, and then the total.

    Against the negative leak, a weak term loses what it shares with y-blind columns. But it stays
    in a total that is strong enough for all curves, or for all terms.

    Where numbers act far from linearly and no factor of many levels matters, the total is `net`
    of all that y-blind columns say. Trees would split on a whole one first, and then miss the
    interactions of its columns. A linear model loses nothing.
    """
    by_fit, *numbers = zip(*fits, strict=True)
    slopes, centres, squares, variance, constant, size = map(np.array, numbers)
    variance = variance[:, None]
    effects = [_Effect(*map(np.array, zip(*own, strict=True))) for own in zip(*by_fit, strict=True)]
    strengths = [dot(effect.rows, effect.values, effect.values) for effect in effects]
    explained, cleans = dot(squares) + sum(strengths), model.shared.sum()
    indicators = sum(len(np.unique(groups)) - 1 for groups in model.groups if groups is not None)
    whole = is_strong(explained, variance, cleans + indicators)

    kept = is_strong(explained, variance, cleans) | is_strong(squares, variance, model.shared)
    net = np.zeros(variance.shape, bool)
    if model.net:
        fine = sum(own for f, own in zip(model.factors, strengths, strict=True) if f in model.shown)
        shares = np.zeros(squares.shape)
        for v, j in np.ndindex(shares.shape):
            shares[v, j] = bends[curves[j], v].share if (curves[j], v) in bends else 0
        bent = dot(shares, squares)
        net = by_majority((fine <= FINE_SHARE * explained) & (bent >= BENT_SHARE * explained))
        squares, centres = np.where(net, shares * squares, squares), np.where(net, 0, centres)
        curves = [_bent(curve, net[:, 0], bends) for curve in curves]
    slopes = np.where(kept, slopes, 0)
    spread = ratio(dot(squares, slopes != 0), size[:, None])
    lookups, columns = [], {}
    for factor, groups, (values, weight, rows, shown), strength in zip(
        model.factors, model.groups, effects, strengths, strict=True
    ):
        guarded = beside_indicators(values, weight, rows, groups, strength, variance)
        table = np.where(whole, values, guarded)
        if net.any():
            rest = beside_indicators(values, weight, rows, groups, 0 * strength, variance)
            table = np.where(net, rest, table)
        term = Lookup(model.keys[factor], table)
        own = steadied(np.where(shown, guarded, 0), weight)
        same = term.key is factor.input and np.array_equal(own, term.table)
        columns[factor] = term if same else Lookup(factor.input, own)
        lookups.append(term)
        spread += mean_square(term.table, weight)
    weights = np.hstack([np.ones((len(fits), len(lookups))), slopes])
    constant, damped = constant - (slopes * centres).sum(axis=1), damping(spread)
    total = Sum((*lookups, *curves), damped * weights, damped[:, 0] * constant)
    return [*(columns[factor] for factor in model.shown), total]


def _solve(
    model: _JointModel,
    loss: Loss,
    y: np.ndarray,
    w: np.ndarray | None,
    levels: Sequence[np.ndarray],
    numbers: np.ndarray,
) -> _JointFit:
    """Backfit the joint model to one target in one training set."""
    total = len(y) if w is None else w.sum()

    def mean(values: np.ndarray) -> np.ndarray:
        return (values.sum(axis=-1) if w is None else values @ w) / total

    y = y / (loss.code_unit(float(mean(y))) or 1)
    residual, score, centre = y - mean(y), np.zeros(len(y)), mean(numbers)
    varies = np.ptp(numbers, axis=1) > 1e-9 * residual.std()  # or a slope would magnify rounding
    numbers = (numbers - centre[:, None]) * varies[:, None]

    def refit(terms: Sequence[Term], sweeps: int) -> None:
        if loss.log_link:
            local_scoring(y, w, score, loss, terms, sweeps)
            residual[:] = y * np.exp(-score / 2) - np.exp(score / 2)  # Pearson's
        else:
            backfit(residual, terms, sweeps)

    # In the first sweep, each factor's smoothing is estimated from what the coarser ones leave.
    lines = [Slopes(numbers[j : j + BLOCK], w) for j in range(0, len(numbers), BLOCK)]
    refit(lines, 1)
    effects, terms = list(map(_Effect.none, model.factors)), {}
    for j, (level, factor) in enumerate(zip(levels, model.factors, strict=True)):
        sums = Sums.of_rows(level, factor.input.size, residual, w, loss.averages)
        prior = max(smoothing_of(sums).item(), 0.5) if model.smoothing is None else model.smoothing
        if prior < np.inf and np.count_nonzero(sums.weight) > 1:
            (weight,), (rows,) = sums.weight, sums.rows
            effects[j] = effects[j]._replace(weight=weight, rows=rows)
            if model.tested and factor in model.shown:
                effects[j] = effects[j]._replace(shown=levels_differ(sums)[0, 0])
            terms[j] = Effects(level, w, weight, np.maximum(prior * ratio(weight, rows), 1e-300))
            refit([terms[j]], 1)
    base = Effects(np.zeros(len(y), np.intp), w, np.array([total]), 0.0)  # 0 but for a link
    intercept = [base] if loss.log_link else []
    refit([*intercept, *lines, *terms.values()], SWEEPS - 1)

    fitted = float(len(numbers))
    for j, term in terms.items():
        effects[j] = effects[j]._replace(values=term.values)
        fitted += (term.size / (term.size + term.prior)).sum()
    slopes = np.concatenate([np.zeros(0), *(line.values for line in lines)])
    variance = float(mean(residual**2)) / max(1 - fitted / len(y), 0.1)
    if loss.log_link and not y.all():
        # A few events can be fitted so closely that little residual is left. But y varies at
        # least as a Poisson count of its smallest event does.
        variance = max(variance, float((y if w is None else w * y)[y > 0].min()))
    squares = total * slopes**2 * mean(numbers**2)
    return _JointFit(effects, slopes, centre, squares, variance, np.sum(base.values), total)
