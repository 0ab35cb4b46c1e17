"""What is learned from held-out predictions: the calibration, the blends and their summary.

The new rows are few, so each estimate starts from a prior and moves only as far as they show.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from nestfit.boosting.setup import ADABOOST, ALL_ROWS, CONTROL, IMPUTED, NEW_ROWS, OFFSET, TRUNK
from nestfit.data import tables
from nestfit.data.sample import Sample
from nestfit.data.tables import Kind, Table
from nestfit.stacking.blenders import (
    Blend,
    BlendTarget,
    calibrated,
    minimise_on_simplex,
    without_negligible,
)

# The parts' prior weights, which are scaled to sum to 1 over those that are fitted. If nearly all
# rows are old, there are two cases, with these odds: the new columns help, or they are noise.
ODDS = (4, 1)
BUILT_IN = {IMPUTED: 0.45, ALL_ROWS: 0.3, CONTROL: 0.15, NEW_ROWS: 0.05, ADABOOST: 0.05}
OTHER_LEARNERS = {ALL_ROWS: 0.42, CONTROL: 0.38, OFFSET: 0.11, ADABOOST: 0.09}
NO_OLD_ROWS = {OFFSET: 0.5, NEW_ROWS: 0.25, CONTROL: 0.2, ADABOOST: 0.05}
NEW_COLUMNS_ARE_NOISE = {ALL_ROWS: 0.55, TRUNK: 0.35, IMPUTED: 0.05, OFFSET: 0.05, ADABOOST: 0.05}
FEW_OLD = {ALL_ROWS: 0.55, NEW_ROWS: 0.3, IMPUTED: 0.05, OFFSET: 0.05, ADABOOST: 0.1}  # if none are
PRIOR_SD = 0.08  # the prior's standard deviation for each weight
MIX_PRIOR_SD = 0.25  # the same for the trunk and the adaboost branch
SLOPE_PRIOR_SD = 0.15  # and for a calibration's slope
BEYOND_CHANCE = 4  # a calibration's chi-squared statistic must exceed its chance value by this


def calibration(prediction: np.ndarray, sample: Sample) -> Blend:
    """Learn a slope and a shift, shrunk toward none unless their gain is clearly beyond chance.

    The factor is James and Stein's, with its ratio squared, so that a clear shift is kept whole.
    """
    target = BlendTarget.of(sample)
    if target.loss.log_link and not (target.share @ target.y).any():
        # Zeros show no dispersion. This is the mean ratio under an exponential prior, if each
        # row was expected to have at most one event.
        expected = target.size * np.minimum(target.share @ prediction, 1)
        return Blend(np.ones(1), target.loss, -np.log1p(expected))
    level = _level(prediction, target)
    levelled = target.blend(np.ones(1), level)(prediction)
    full = calibrated(levelled[None], target, np.ones(1), SLOPE_PRIOR_SD)
    shift = full.weights * level + (0 if full.intercept is None else full.intercept)
    full = target.blend(full.weights, shift)
    before, after = target.mean_loss(prediction), target.mean_loss(full(prediction))
    if not 0 < after < before:
        return full if after == 0 < before else target.blend(np.ones(1))
    size = _independent_rows(target, sample, target.loss.link_slope(target.y, full(prediction)))
    statistic = 2 * size * (before - after) / target.dispersion(after)
    factor = max(1 - ((max(target.y.shape[1], 2) + BEYOND_CHANCE) / statistic) ** 2, 0)
    return target.blend(1 - factor + factor * full.weights, factor * shift)


def _level(prediction: np.ndarray, target: BlendTarget) -> np.ndarray:
    """Return the best shift of a quantity's scores. It comes first, or it would pass for noise."""
    loss, y, scores = target.loss, target.y, target.scores(prediction)
    if y.shape[1] > 1 or target.size == 0:
        return np.zeros(y.shape[1])
    if loss.log_link:
        return loss.balance(scores, target.share, target.share @ y)
    return loss.constant(y - scores, target.share)


def learn_mix(held_out: list[np.ndarray], sample: Sample, share: float | None) -> Blend:
    """Learn the best mix of the trunk, which comes first, with one of the adaboost branches.

    With a `share`, the branch gets that share of a plain average.
    """
    target, (trunk, *branches) = BlendTarget.of(sample), held_out
    pairs = [[trunk, branch] for branch in branches]
    if share is None:
        even = np.full(2, 0.5)
        mixes = [calibrated(np.stack(pair), target, even, MIX_PRIOR_SD) for pair in pairs]
    else:
        fixed = target.blend(np.array([1 - share, share]))
        if not branches:  # there is one branch, and it was not validated
            return fixed
        mixes = [fixed] * len(pairs)
    losses = [target.mean_loss(mix.of_all(pair)) for mix, pair in zip(mixes, pairs, strict=True)]
    best = int(np.argmin(losses))
    weights = np.zeros(len(held_out))
    weights[[0, 1 + best]] = mixes[best].weights
    return replace(mixes[best], weights=weights)


def learn_blend(held_out: dict[str, np.ndarray], sample: Sample, old_share: float) -> Blend:
    """Learn weights on the link scale that sum to 1, and then calibrate that blend.

    The prior is a mixture of two normals: the new columns help, or they are noise. The weights are
    the mean of the two posterior modes, each weighted by its posterior density.
    """
    target, loss = BlendTarget.of(sample), sample.outcome.loss
    scores = target.scores(np.stack(list(held_out.values())))
    centre = scores.mean(axis=0)
    slopes = np.einsum(
        "pik,ik->ip", scores - centre, loss.link_slope(target.y, loss.inverse(centre))
    )
    target = replace(target, size=_independent_rows(target, sample, slopes))
    few = np.array([FEW_OLD.get(name, 0) for name in held_out])
    modes, evidence = [], []
    helping = OTHER_LEARNERS if ALL_ROWS in held_out else NO_OLD_ROWS
    for case in (BUILT_IN if IMPUTED in held_out else helping, NEW_COLUMNS_ARE_NOISE):
        many = np.array([case.get(name, 0) for name in held_out])
        prior = old_share * many + (1 - old_share) * few
        mode, log_density = _posterior_mode(scores, target, prior / prior.sum())
        modes.append(mode)
        evidence.append(log_density)
    weights = without_negligible(special.softmax(np.log(ODDS) + evidence) @ modes)
    blended = np.tensordot(weights, scores, 1)
    shift = old_share * _toward_trunk(blended, held_out[TRUNK], target)
    last = calibration(loss.inverse(blended + shift), sample)
    shift = last.weights * shift + (0 if last.intercept is None else last.intercept)
    return target.blend(weights * last.weights, shift)


def _toward_trunk(scores: np.ndarray, trunk: np.ndarray, target: BlendTarget) -> np.ndarray:
    """Return a shift toward the trunk's mean, as the other parts follow the new rows' chance level.

    The trunk's mean lacks these rows' effects of z, so it counts less the more those explain.
    """
    loss, left = target.loss, target.mean_loss(trunk)
    if loss.quantile is not None or not left > 0:  # better quantiles have another mean
        return np.zeros(trunk.shape[1])
    unexplained = min(target.mean_loss(loss.inverse(scores)) / left, 1)
    mean = target.share @ loss.inverse(target.scores(trunk))
    return unexplained * loss.balance(scores, target.share, mean)


def _independent_rows(target: BlendTarget, sample: Sample, slopes: np.ndarray) -> float:
    """Return the effective number of rows, given how their gradients cluster in groups."""
    terms = target.share[:, None] * (slopes - target.share @ slopes)
    if sample.groups is None or not terms.any():
        return target.size
    by_group = sum((np.bincount(sample.groups, column) ** 2).sum() for column in terms.T)
    return target.size / max(by_group / (terms**2).sum(), 1)


def _posterior_mode(
    scores: np.ndarray, target: BlendTarget, prior: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the likeliest weights under a normal prior, and their unnormalised log density."""
    loss = target.loss
    losses = [target.mean_loss(loss.inverse(score)) for score in scores]
    if target.size == 0:
        return prior, 0
    if (least := min(losses)) <= 0:
        return np.eye(len(scores))[np.argmin(losses)], 0
    dispersion = target.dispersion(least)
    departures = scores - np.tensordot(prior, scores, 1)  # centred, to condition the gradient

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blend = loss.inverse(np.tensordot(weights / weights.sum(), scores, 1))
        slope = target.share[:, None] * loss.link_slope(target.y, blend) / dispersion
        pull = (weights - prior) / PRIOR_SD**2 / target.size
        value = target.mean_loss(blend) / dispersion + pull @ (weights - prior) / 2
        return value, np.tensordot(departures, slope, 2) + pull

    found = minimise_on_simplex(objective, prior, tolerance=1e-12)
    return found.x, -target.size * found.fun


def blend_summary(
    blend: Blend, held_out: dict[str, np.ndarray], sample: Sample, kind: Kind
) -> Table:
    """Return `summary_`: each part's share of the model, its weight and its held-out loss.

    A share is the weight times the spread of the part's score, over the total of those.
    A part that is built on the trunk counts with what it adds, and the trunk gets the rest.
    """
    target = BlendTarget.of(sample)
    weights = dict(zip(held_out, blend.weights, strict=True))
    scores = {name: target.loss.link(prediction) for name, prediction in held_out.items()}
    terms = {name: weights[name] * score for name, score in scores.items()}
    for name in (CONTROL, OFFSET, IMPUTED, ADABOOST):
        if name in terms:
            terms[name] -= weights[name] * scores[TRUNK]
            terms[TRUNK] += weights[name] * scores[TRUNK]
    centred = [term - target.share @ term for term in terms.values()]
    spreads = np.sqrt([target.share @ (term**2).sum(axis=1) for term in centred])
    shares = spreads if spreads.any() else blend.weights
    columns = {"part": list(held_out), "share": shares / shares.sum(), "weight": blend.weights}
    losses = [target.mean_loss(prediction) for prediction in held_out.values()]
    return tables.result_table(columns | {target.loss.column: losses}, kind)


def mix_summary(mix: Blend, held_out: list[np.ndarray], sample: Sample, kind: Kind) -> Table:
    """Return `summary_` for the trunk and a branch, which may have no held-out predictions."""
    target, weights = BlendTarget.of(sample), [mix.weights[0], mix.weights[1:].sum()]
    losses = [*map(target.mean_loss, held_out), np.nan]
    columns = {"part": [TRUNK, ADABOOST], "share": weights, "weight": weights}
    chosen = [losses[0], losses[1 + mix.weights[1:].argmax()]]
    return tables.result_table(columns | {target.loss.column: chosen}, kind)
