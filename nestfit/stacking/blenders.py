"""Ways to weight out-of-fold predictions, none of which gives a negative weight."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import compress, starmap
from operator import mul
from typing import Self

import numpy as np
from scipy import optimize, special

from nestfit.data.floats import effective_rows
from nestfit.data.sample import Sample
from nestfit.learners.stopping import evidence_of
from nestfit.losses import Loss

GREEDY_ROUNDS = 50
CLOSE = 0.2  # a member whose loss is higher by this share has 1/e of the best one's prior weight
LUCK = 3  # the chi-squared statistic at which a blend of classifiers is shrunk by half
NEGLIGIBLE = 1e-4  # a weight that is not worth running a member for


@dataclass(frozen=True)
class BlendTarget:
    """The outcomes, weights and loss that a blend is fitted to."""

    y: np.ndarray  # (rows, columns)
    share: np.ndarray  # each row's share of the weight
    loss: Loss
    size: float  # the effective number of rows (Kish)

    @classmethod
    def of(cls, sample: Sample) -> Self:
        weight = sample.weight_or_ones
        share = weight / (weight.sum() or 1)
        return cls(sample.outcome.matrix, share, sample.outcome.loss, effective_rows(weight))

    def mean_loss(self, prediction: np.ndarray) -> float:
        return float(self.share @ self.loss.of(self.y, _floored(prediction, self.floor)))

    @cached_property
    def floor(self) -> float | None:
        return self.loss.least_prediction(self.y, self.share)

    @cached_property
    def evidence(self) -> float:
        """Below 1 if events are both few and rare."""
        return evidence_of(self.y[self.share > 0] @ np.arange(1, self.y.shape[1] + 1))

    def dispersion(self, mean_loss: float) -> float:
        """The loss's own or, for rare claims, where the deviance understates it, Pearson's."""
        own, mean = self.loss.dispersion(mean_loss)[0], self.share @ self.y
        if self.evidence == 1 or not self.loss.log_link:
            return own
        return max(own, 2 * (self.share @ ((self.y - mean) / self.loss.spread(mean)) ** 2).item())

    def scores(self, predictions: np.ndarray) -> np.ndarray:
        return self.loss.link(_floored(predictions, self.floor))

    def blend(self, weights: np.ndarray, intercept: np.ndarray | None = None) -> "Blend":
        return Blend(weights, self.loss, intercept, self.floor)


def _floored(prediction: np.ndarray, floor: float | None) -> np.ndarray:
    return prediction if floor is None else np.maximum(prediction, floor)


@dataclass(frozen=True)
class Blend:
    """A weighted sum of predictions or, if there is an intercept, of their linked scores."""

    weights: np.ndarray
    loss: Loss
    intercept: np.ndarray | None = None
    floor: float | None = None  # of each member's prediction, under a log link

    @property
    def keeps(self) -> np.ndarray:
        """Members without weight are neither kept nor run."""
        return self.weights > 0

    def __call__(self, *predictions: np.ndarray) -> np.ndarray:
        """Combine the predictions of the members that have weight."""
        weights = self.weights[self.keeps]
        if self.intercept is None:
            floored = [_floored(prediction, self.floor) for prediction in predictions]
            total = reduce(np.add, starmap(mul, zip(weights, floored, strict=True)))
            return self.loss.inverse(self.loss.link(total)) if self.loss.log_link else total  # > 0
        total = reduce(np.add, starmap(mul, zip(weights, self.scores(*predictions), strict=True)))
        return self.loss.inverse(total + self.intercept)

    def scores(self, *predictions: np.ndarray) -> list[np.ndarray]:
        return [self.loss.link(_floored(prediction, self.floor)) for prediction in predictions]

    def of_all(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        return self(*compress(predictions, self.keeps))


# Each blender takes predictions of shape (members, rows, columns).


def best(predictions: np.ndarray, target: BlendTarget) -> Blend:
    """The single member with the least loss."""
    losses = [target.mean_loss(prediction) for prediction in predictions]
    return target.blend(np.eye(len(predictions))[np.argmin(losses)])


def nnls(predictions: np.ndarray, target: BlendTarget) -> Blend:
    """Non-negative least squares (Breiman 1996). On probabilities, scaled to sum to 1."""
    root = np.sqrt(target.share)[:, None] / (np.abs(target.y).max() or 1)  # to suit the solver
    design = (predictions * root).reshape(len(predictions), -1).T
    weights = optimize.nnls(design, (target.y * root).ravel(), maxiter=100 * len(predictions))[0]
    if not weights.any():
        return best(predictions, target)
    return target.blend(weights / weights.sum() if target.y.shape[1] > 1 else weights)


def convex(predictions: np.ndarray, target: BlendTarget, ridge: float = 0.0) -> Blend:
    """Weights that sum to 1 and minimise the task's loss (van der Laan and others 2007).

    `ridge` times their sum of squares is added, as a share of the best member's loss.
    """
    predictions, start = _floored(predictions, target.floor), best(predictions, target)
    unit = target.mean_loss(start.of_all(list(predictions))) or 1.0

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blended = np.tensordot(weights / weights.sum(), predictions, 1)
        slope = target.share[:, None] * target.loss.slope(target.y, blended)
        gradient = np.tensordot(predictions, slope, 2) - np.vdot(blended, slope)
        value = target.mean_loss(blended) / unit + ridge * (weights @ weights - 1)
        return value, gradient / unit / weights.sum() + 2 * ridge * weights

    found = minimise_on_simplex(objective, start.weights, tolerance=1e-10)
    if not found.fun < 1:
        return start
    return target.blend(without_negligible(found.x))


def minimise_on_simplex(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, tolerance: float
) -> optimize.OptimizeResult:
    """Minimise over non-negative weights that sum to 1. `objective` returns value and gradient."""
    return optimize.minimize(
        objective,
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(start),
        constraints=optimize.LinearConstraint(np.ones(len(start)), 1, 1),
        options={"ftol": tolerance},
    )


def without_negligible(weights: np.ndarray) -> np.ndarray:
    """Set negligible weights to 0, and scale the others to sum to 1."""
    weights = np.where(weights > NEGLIGIBLE, weights, 0)
    return weights / weights.sum()


def greedy(predictions: np.ndarray, target: BlendTarget) -> Blend:
    """Add the member that most helps the average, with replacement (Caruana and others 2004)."""
    predictions = _floored(predictions, target.floor)
    picks, losses, total = [], [], np.zeros_like(predictions[0])
    for count in range(1, GREEDY_ROUNDS + 1):
        trials = [target.mean_loss((total + prediction) / count) for prediction in predictions]
        picks.append(np.argmin(trials))
        losses.append(min(trials))
        total += predictions[picks[-1]]
    counts = np.bincount(picks[: np.argmin(losses) + 1], minlength=len(predictions))
    return target.blend(counts / counts.sum())


def calibrated(
    predictions: np.ndarray,
    target: BlendTarget,
    prior: np.ndarray | None = None,
    prior_sd: float = 0.1,
) -> Blend:
    """Weights on the logit or linear scale, with an intercept, so the blend also recalibrates.

    Normal priors keep it finite and sensible on few rows. That of the weights lies around `prior`,
    or by default nearly equal weights for members whose losses are close. Each has the standard
    deviation `prior_sd`, and a common factor on them has 0.5.
    """
    loss, count = target.loss, len(predictions)
    losses = np.array([target.mean_loss(prediction) for prediction in predictions])
    if (least := losses.min()) <= 0 or target.size == 0:
        return best(predictions, target)
    centre = special.softmax(-losses / least / CLOSE) if prior is None else prior
    scores = target.scores(predictions)
    means = target.share @ scores
    scores = scores - means[:, None]
    dispersion, unit = loss.dispersion(least)
    start = np.append(centre, np.zeros(target.y.shape[1]))
    spread = np.append(np.full(count, prior_sd), np.full(target.y.shape[1], 2.0))
    precision = np.linalg.inv(np.diag(spread**2) + 0.25 * np.outer(start, start)) / target.size

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        level = centre @ means + unit * values[count:]
        blended = loss.inverse(np.tensordot(values[:count], scores, 1) + level)
        slope = target.share[:, None] * loss.link_slope(target.y, blended) / dispersion
        gradient = np.append(np.tensordot(scores, slope, 2), unit * slope.sum(axis=0))
        pull = precision @ (values - start)
        return target.mean_loss(blended) / dispersion + pull @ (values - start) / 2, gradient + pull

    bounds = [(0, None)] * count + [(None, None)] * target.y.shape[1]
    values = optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12
    ).x
    weights = np.where(values[:count] > NEGLIGIBLE, values[:count], 0)
    if not weights.any():  # a constant blend still needs a member to tell it how many rows
        weights[centre.argmax()] = np.finfo(float).tiny
    fitted = weights, (centre - weights) @ means + unit * values[count:]
    return _shrunk(*fitted, predictions, target) if prior is None else target.blend(*fitted)


def _shrunk(
    weights: np.ndarray, intercept: np.ndarray, predictions: np.ndarray, target: BlendTarget
) -> Blend:
    """Shrink a blend toward the constant as far as its gain may be luck, and keep y's mean.

    Among several members, one ranks a few events well by luck. With rare events, the factor is
    James and Stein's, from the gain over the constant and its standard error. For other classes, it
    is like the heuristic shrinkage of van Houwelingen and le Cessie (1990), near 1 on many rows,
    but it is 0 only if there is no gain.
    """
    loss, y, share = target.loss, target.y, target.share
    blend = target.blend(weights, intercept)
    if loss.robust or (target.evidence == 1 and y.shape[1] == 1):
        return blend
    mean = share @ y if y.shape[1] == 1 else np.maximum(share @ y, 0.5 / target.size)
    gains = loss.of(y, np.broadcast_to(mean, y.shape)) - loss.of(y, blend.of_all(list(predictions)))
    gain = share @ gains
    if target.evidence == 1:
        chi_squared = max(2 * target.size * gain, 0)
        factor = chi_squared / (chi_squared + LUCK)
    else:
        factor = max(1 - 2 * (share**2 @ (gains - gain) ** 2) / gain**2, 0) if gain > 0 else 0
        factor += (1 - factor) * target.evidence**2
    weights = np.where(blend.keeps, np.maximum(factor * weights, np.finfo(float).tiny), 0)
    intercept = factor * intercept + (1 - factor) * loss.link(mean)
    scores = np.tensordot(weights, target.scores(predictions), 1) + intercept
    return target.blend(weights, intercept + loss.balance(scores, share, mean))


BLENDERS: dict[str, Callable[[np.ndarray, BlendTarget], Blend]] = {
    blender.__name__: blender for blender in (calibrated, convex, nnls, greedy, best)
}
