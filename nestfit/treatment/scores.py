"""How well each output column predicts y alone, by a straight line, out of fold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from nestfit.data.floats import ratio
from nestfit.treatment.moments import Moments
from nestfit.treatment.recipe import Label


@dataclass(frozen=True, eq=False)
class Traits:
    """What the tests need to know of the columns' labels: one value for each, or one for all."""

    level: Any  # the significance that a column needs, to be recommended
    y_aware: Any = False
    estimate: Any = False
    target: Any = -1

    @classmethod
    def of(cls, labels: Sequence[Label]) -> Self:
        """The level is vtreat's, which lets about one column of noise through."""
        counts = Counter(label.coder for label in labels)
        return cls(
            1 / (len(counts) * np.array([counts[label.coder] for label in labels])),
            np.array([label.y_aware for label in labels]),
            np.array([label.estimate for label in labels]),
            np.array([-1 if label.target is None else label.target for label in labels]),
        )


@dataclass(frozen=True, eq=False)
class Scores:
    mean: np.ndarray
    slope: np.ndarray
    varies: np.ndarray
    r2: np.ndarray
    significance: np.ndarray
    recommended: np.ndarray

    def selected(self, level: float | None) -> np.ndarray:
        """The recommended columns, or those that are significant at this level, or the best one."""
        passed = self.varies & (self.recommended if level is None else self.significance <= level)
        passed[np.lexsort((self.significance, ~self.varies))[0]] = True
        return passed

    def table(
        self, kept: list[int], labels: Sequence[Label], names: list[str], copied: list[str]
    ) -> dict[str, list]:
        """The score frame's columns, for the kept outputs and then the passed-through ones.

        `labels` and `names` are those of the kept outputs.
        """

        def column(values: np.ndarray, fill: Any) -> list:
            return values[kept].tolist() + [fill] * len(copied)

        return {
            "column": names + copied,
            "source": [label.source for label in labels] + copied,
            "coder": [label.coder for label in labels] + ["passthrough"] * len(copied),
            "y_aware": [label.y_aware for label in labels] + [False] * len(copied),
            "varies": column(self.varies, True),
            "r2": column(self.r2, np.nan),
            "significance": column(self.significance, np.nan),
            "recommended": column(self.recommended, True),
        }


def score(rows: Moments, totals: np.ndarray, traits: Traits) -> Scores:
    """`totals` are the sums of those rows."""
    y = rows.sample.y
    classes = None if y is None else y.classes
    overall = totals[:, :, 0] if classes is None else totals.sum(axis=2)
    weight = overall[0, 0]
    mean = ratio(overall[0, 1], weight)

    def about_mean(sums: np.ndarray) -> np.ndarray:
        return np.maximum(sums[2] - 2 * mean * sums[1] + mean**2 * sums[0], 0)

    spread = about_mean(overall[0])
    varies = spread > 1e-12 * overall[0, 2]
    spread = spread * varies
    if y is None:
        unknown = np.full(len(mean), np.nan)
        return Scores(mean + rows.shift, unknown, varies, unknown, unknown, varies)

    chosen = slice(1, 2) if y.targets == 1 else slice(None)
    y_mean = ratio(totals[0, 0, chosen], weight)
    y_variance = (ratio(totals[0, 0, 2], weight) if classes is None else y_mean) - y_mean**2
    covariance = totals[0, 1, chosen] - mean * totals[0, 0, chosen]
    r2 = np.minimum(ratio(covariance**2, spread * y_variance * weight), 1)
    own = traits.target
    target = np.where(own < 0, r2.argmax(axis=0), own)
    pick = (target, np.arange(len(mean)))
    y_mean, y_variance, covariance, r2 = y_mean[pick], y_variance[pick], covariance[pick], r2[pick]

    # The variance of the covariance when x says nothing: the usual one, or a larger one if the
    # rows show it, as they do in the rare class or in groups.
    noise = y_variance * about_mean(overall[1])
    if classes is not None:
        in_class = about_mean(totals[1])[chosen][pick]
        noise = np.maximum(noise, (1 - 2 * y_mean) * in_class + y_mean**2 * about_mean(overall[1]))
    if rows.sample.groups is not None:  # the sandwich estimate
        noise = np.maximum(noise, (rows.by_group(target, mean, y_mean) ** 2).sum(axis=0))
    # Out of fold, each of two rows in a level helps to code the other, so they count twice.
    noise *= 1 + traits.y_aware
    wrong_way = (covariance < 0) & traits.estimate
    r2[wrong_way] = covariance[wrong_way] = 0
    freedom = ratio(spread * y_variance * weight, noise) - 2
    p = np.where(freedom > 0, special.betainc(np.maximum(freedom, 1e-9) / 2, 0.5, 1 - r2), 1)
    p = np.minimum(p * np.where(own < 0, y.targets, 1), 1)  # for picking the best class
    recommended = varies & (p < np.minimum(traits.level, 0.05))
    return Scores(mean + rows.shift, ratio(covariance, spread), varies, r2, p, recommended)
