"""The losses. Each class holds all that depends on its loss, including the link.

Outcomes and predictions are matrices: one column for a quantity, or one for each class. A score is
a prediction on the link scale, where effects add.
"""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import special


def target_columns(predictions: np.ndarray) -> np.ndarray:
    """Return the columns that are not redundant: of two classes, only the second."""
    return predictions[:, 1:] if predictions.shape[1] == 2 else predictions


def margins(scores: np.ndarray) -> np.ndarray:
    """Return scores as boosting libraries hold them: two classes have one, the log odds."""
    return scores[:, 1:] - scores[:, :1] if scores.shape[1] == 2 else scores


def from_margins(margin: np.ndarray, width: int) -> np.ndarray:
    """Return the scores, in `width` columns, that have these margins. Those of classes sum to 0."""
    if width == 2:
        return np.hstack([-margin, margin]) / 2
    return margin if width == 1 else margin - margin.mean(axis=1, keepdims=True)


def _relative(effect: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return an effect as a share of the mean, or 0 where the mean is 0."""
    return effect / np.where(mean > 0, mean, np.inf)


@dataclass(frozen=True)
class Loss:
    """The base of all losses. Its defaults are for a quantity on its own scale."""

    log_link = False
    lowest = -np.inf  # of y, and so of a prediction or an interval
    averages = True  # whether y can be an average, which a larger weight makes more precise
    robust = False  # whether outliers in y have no pull on the best prediction
    least_smoothing = 1e-3  # in rows. Under a link, it must keep a code's mean off the bounds

    @property
    def name(self) -> str:
        """The name in `loss=` and in messages."""
        raise NotImplementedError

    @property
    def metrics(self) -> tuple[str, ...]:
        """The default metrics of a report. The verdict is on the first."""
        raise NotImplementedError

    @property
    def column(self) -> str:
        """The name of the metric that is this loss's mean."""
        return self.metrics[0]

    @property
    def estimand(self) -> str:
        """What a good prediction is. Only predictions of the same thing can be blended."""
        return "the mean"

    @property
    def quantile(self) -> float | None:
        """The level of the quantile that a good prediction is, or None if it is no quantile."""
        return None

    def admits(self, y: np.ndarray) -> bool:
        """Whether all these outcomes lie in the loss's range."""
        return True

    def check(self, y: np.ndarray) -> None:
        """Refuse outcomes that lie outside the loss's range."""

    def least_prediction(self, y: np.ndarray, share: np.ndarray) -> float | None:
        """A floor, in the unit of y, for predictions that the link cannot take."""
        return None

    def mean(self, predictions: np.ndarray) -> np.ndarray:
        """The mean of several models' predictions, which lie along the first axis."""
        return predictions.mean(axis=0)

    def of(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """Each row's loss."""
        raise NotImplementedError

    def slope(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """The derivative of the loss by the prediction."""
        raise NotImplementedError

    def link(self, prediction: np.ndarray) -> np.ndarray:
        """The scores of these predictions."""
        return prediction

    def inverse(self, score: np.ndarray) -> np.ndarray:
        """The predictions that have these scores."""
        return score

    def code(self, effect: np.ndarray, mean: np.ndarray, least: float = 1e-6) -> np.ndarray:
        """Put a difference from the mean of y on the link scale. Ratios are at least `least`."""
        return effect

    def code_unit(self, mean: Any) -> Any:
        """The change in y for each unit of a small code: the inverse link's slope at the mean."""
        return 1.0

    def fences(self, y: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        """The bounds to which y is clipped for a target encoding by least squares."""
        return -np.inf, np.inf

    def link_slope(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """The derivative of the loss by the score."""
        return self.slope(y, prediction)

    def dispersion(self, mean_loss: float) -> tuple[float, float]:
        """What to divide the loss by to get a negative log likelihood, and the score's unit."""
        raise NotImplementedError

    def spread(self, prediction: np.ndarray) -> np.ndarray:
        """The standard deviation of y that the loss assumes, up to a factor."""
        return np.ones(prediction.shape)

    def constant(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """The best prediction that uses no column."""
        return np.average(y, axis=0, weights=weight)

    def balance(self, scores: np.ndarray, share: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """The shift of the scores that brings the predictions' weighted mean to `mean`.

        The steps are short where the predictions are nearly certain, so the scores should be close.
        """
        shift = np.zeros(scores.shape[1])
        for _ in range(20):
            shift += self.link(mean) - self.link(share @ self.inverse(scores + shift))
        return shift

    def working(self, y: np.ndarray, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The response and the weights whose least squares fit is a Newton step in the score."""
        return y - prediction, np.ones(y.shape)

    def error(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """How far off each row is, on a scale that is linear in the miss."""
        return np.sqrt(self.of(y, prediction))

    def adaboost(
        self, y: np.ndarray, prediction: np.ndarray, rate: float, weight: np.ndarray | None
    ) -> np.ndarray:
        """Each row's boosting weight: AdaBoost.R2's, with the linear loss (Drucker 1997)."""
        error = self.error(y, prediction)
        largest = error.max(initial=0, where=True if weight is None else weight > 0)
        if largest == 0:
            return np.ones(len(error))
        relative = np.minimum(error / largest, 1)
        mean = min(np.average(relative, weights=weight), 0.5)
        return (mean / (1 - mean)) ** (rate * (1 - relative))


@dataclass(frozen=True)
class SquaredError(Loss):
    name = "squared_error"
    metrics = ("rmse", "mae", "r2")
    column = "mse"

    def of(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return ((y - prediction) ** 2).sum(axis=1)

    def slope(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return 2 * (prediction - y)

    def dispersion(self, mean_loss: float) -> tuple[float, float]:
        return 2 * mean_loss, np.sqrt(mean_loss)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, as a value for `loss=`. Its best prediction is a quantile of y.

    Parameters
    ----------
    level : float
        The share of outcomes that should lie below the prediction.

    Examples
    --------
    >>> import nestfit as nf
    >>> model = nf.SuperLearnerRegressor(loss=nf.Quantile(0.9))
    """

    level: float = 0.5

    robust = True

    def __post_init__(self) -> None:
        if not (isinstance(self.level, Real) and 0 < self.level < 1):
            raise ValueError(f"A quantile's level must lie between 0 and 1, not {self.level!r}.")

    @property
    def name(self) -> str:
        return f"Quantile({self.level:g})"

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("pinball", "coverage")

    @property
    def estimand(self) -> str:
        return f"the {self.level:g} quantile"

    @property
    def quantile(self) -> float:
        return self.level

    def of(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return (self.slope(y, prediction) * (prediction - y))[:, 0]

    def slope(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return (prediction > y) - self.level

    def dispersion(self, mean_loss: float) -> tuple[float, float]:
        return mean_loss, 2 * mean_loss  # the asymmetric Laplace likelihood

    def constant(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        return np.quantile(y, self.level, axis=0, weights=weight, method="inverted_cdf")

    def error(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return self.of(y, prediction)

    def fences(self, y: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        """Tukey's fences around the outer deciles, or further out for an extreme level."""
        if not len(y):
            return 0.0, 0.0
        shares = np.array([min(0.1, self.level / 2), max(0.9, (1 + self.level) / 2)]) - 1e-9
        low, high = np.quantile(y, shares, weights=weight, method="inverted_cdf")
        reach = 1.5 * (high - low) or np.inf
        return low - reach, high + reach


@dataclass(frozen=True)
class AbsoluteError(Quantile):
    name = "absolute_error"
    metrics = ("mae", "rmse")

    def slope(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return np.sign(prediction - y)


@dataclass(frozen=True)
class Tweedie(Loss):
    """The Tweedie deviance with a log link, as a value for `loss=`. It predicts the mean.

    Parameters
    ----------
    power : float
        The variance of y grows as its mean to this power, from 1 (Poisson counts) to 2 (gamma
        amounts). Between them, y is a sum of a random number of amounts, and is often 0.

    Examples
    --------
    >>> import nestfit as nf
    >>> model = nf.SuperLearnerRegressor(loss=nf.Tweedie(1.5), exposure="years")
    """

    power: float = 1.5

    log_link = True
    least_smoothing = 0.5
    lowest = 0.0
    floor = 1e-100  # a prediction of 0 or less has no logarithm. No unit of y comes near this

    def __post_init__(self) -> None:
        if not (isinstance(self.power, Real) and 1 <= self.power <= 2):
            raise ValueError(f"A Tweedie power must be from 1 to 2, not {self.power!r}.")

    @property
    def _family(self) -> str:
        return {1.0: "poisson", 2.0: "gamma"}.get(self.power, "tweedie")

    @property
    def name(self) -> str:
        return f"Tweedie({self.power:g})" if self._family == "tweedie" else self._family

    @property
    def metrics(self) -> tuple[str, ...]:
        return (f"{self._family}_deviance", "rmse", "mae")

    def admits(self, y: np.ndarray) -> bool:
        return not (y <= 0 if self.power == 2 else y < 0).any()

    def mean(self, predictions: np.ndarray) -> np.ndarray:
        """The arithmetic mean. One fit that saw no event would pull a geometric mean to 0."""
        return np.maximum(predictions.mean(axis=0), self.floor)

    def least_prediction(self, y: np.ndarray, share: np.ndarray) -> float:
        smallest = y[(y > 0) & (share[:, None] > 0)].min(initial=np.inf)
        return float(max(min((share @ y).item() / 1_000, smallest / 10), self.floor))

    def check(self, y: np.ndarray) -> None:
        outside, what = (y <= 0, "0 or less") if self.power == 2 else (y < 0, "negative")
        if outside.any():
            raise ValueError(
                f"y is {what} in {outside.sum():,} of {len(y):,} rows, which the {self.name} loss "
                "does not allow. Correct those rows, or use another loss."
            )

    def of(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        p = self.power
        y = np.maximum(y[:, 0], self.floor * (p == 2))  # a row without weight may hold anything
        mean = np.maximum(prediction[:, 0], 1e-12 * y + self.floor)
        if p == 1:
            half = special.xlogy(y, y / mean) - y + mean
        elif p == 2:
            half = np.log(mean / y) + y / mean - 1
        else:
            half = (y ** (2 - p) / (2 - p) - y * mean ** (1 - p)) / (1 - p)
            half += mean ** (2 - p) / (2 - p)
        return 2 * np.maximum(half, 0)

    def slope(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        mean = np.maximum(prediction, 1e-12 * np.abs(y) + self.floor)
        return 2 * (mean - y) / mean**self.power

    def link(self, prediction: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(prediction, self.floor))

    def inverse(self, score: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(score, 300))

    def code(self, effect: np.ndarray, mean: np.ndarray, least: float = 1e-6) -> np.ndarray:
        """The log relativity."""
        return np.log(np.maximum(1 + _relative(effect, mean), least))

    def code_unit(self, mean: Any) -> Any:
        return mean

    def link_slope(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return self.slope(y, prediction) * prediction

    def dispersion(self, mean_loss: float) -> tuple[float, float]:
        return 2 * mean_loss, 1.0

    def spread(self, prediction: np.ndarray) -> np.ndarray:
        return np.maximum(prediction, self.floor) ** (self.power / 2)

    def working(self, y: np.ndarray, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.maximum(prediction, self.floor)
        return y / mean - 1, mean ** (2 - self.power)


@dataclass(frozen=True)
class LogLoss(Loss):
    """The loss for classes. The scores are log probabilities, less their mean."""

    name = "log_loss"
    metrics = ("log_loss", "roc_auc", "accuracy")
    estimand = "class probabilities"
    averages = False
    least_smoothing = 0.5
    floor = 1e-6  # so that one sure and wrong prediction cannot decide a blend
    least_variance = 1e-3  # bounds the working response where a prediction is nearly sure

    def of(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return self.of_hit(np.einsum("ij,ij->i", y, prediction) + self.floor)

    @staticmethod
    def of_hit(probability: np.ndarray) -> np.ndarray:
        """The loss, from the probability that each row's own class was given."""
        return -np.log(np.maximum(probability, np.finfo(float).eps))

    def slope(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return -y / (prediction + self.floor)

    def mean(self, predictions: np.ndarray) -> np.ndarray:
        return self.inverse(self.link(predictions).mean(axis=0))

    def link(self, prediction: np.ndarray) -> np.ndarray:
        log = np.log(np.maximum(prediction, self.floor))
        return log - log.mean(axis=-1, keepdims=True)

    def inverse(self, score: np.ndarray) -> np.ndarray:
        score = score.copy("F" if score.shape[-1] < 8 else "C")  # NumPy is slow along a short axis
        odds = np.exp(score - score.max(axis=-1, keepdims=True))
        return (odds / odds.sum(axis=-1, keepdims=True)).copy("C")

    def code(self, effect: np.ndarray, mean: np.ndarray, least: float = 1e-6) -> np.ndarray:
        """The log odds ratio of one class against the rest."""
        odds = np.maximum(1 + _relative(effect, mean), least)
        odds /= np.maximum(1 - _relative(effect, 1 - mean), least)
        return np.log(odds, out=odds)

    def code_unit(self, mean: Any) -> Any:
        return mean * (1 - mean)

    def dispersion(self, mean_loss: float) -> tuple[float, float]:
        return 1.0, 1.0

    def link_slope(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        own = np.einsum("ij,ij->i", y, prediction)[:, None]
        return (prediction - y) * own / (own + self.floor)

    def working(self, y: np.ndarray, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One class against the rest, as in LogitBoost (Friedman, Hastie and Tibshirani 2000)."""
        variance = np.maximum(prediction * (1 - prediction), self.least_variance)
        return (y - prediction) / variance, variance

    def adaboost(
        self, y: np.ndarray, prediction: np.ndarray, rate: float, weight: np.ndarray | None
    ) -> np.ndarray:
        """Each row's weight in SAMME.R (Zhu, Zou, Rosset and Hastie 2009)."""
        k = y.shape[1]
        code = np.where(y == 1, 1, -1 / (k - 1))
        return np.exp(rate * (k - 1) / k * (code * self.of_hit(prediction)).sum(axis=1))


SQUARED_ERROR, POISSON, LOG_LOSS = SquaredError(), Tweedie(1), LogLoss()
BY_NAME = {loss.name: loss for loss in (SQUARED_ERROR, AbsoluteError(), POISSON, Tweedie(2))}


def read_loss(given: object) -> Loss | None:
    """Return the loss that a `loss=` parameter names, or None for "auto"."""
    if isinstance(given, Loss):
        return given
    if not (isinstance(given, str) and given in ("auto", *BY_NAME)):
        raise ValueError(
            f"loss must be one of {', '.join(map(repr, ['auto', *BY_NAME]))}, nf.Tweedie(power) "
            f"or nf.Quantile(level), not {given!r}."
        )
    return BY_NAME.get(given)
