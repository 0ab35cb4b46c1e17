"""The members of the built-in libraries, with settings that follow the size of the table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from nestfit.models.crosses import CrossedTrees
from nestfit.models.forest import ExtraTrees
from nestfit.models.glm import Kernel, Lasso, Linear
from nestfit.models.network import Network
from nestfit.models.staged import Learner
from nestfit.models.trees import Trees

LARGE, HUGE = 30_000, 100_000  # rows
WIDE = 0.1  # columns for each row

# The coders whose columns each kind of member leaves out.
NOT_RAW = ("indicator", "impact", "joint", "pairs")
NOT_CODED = ("level", "joint", "pairs")
NOT_FOR_NETWORKS = ("prevalence", "impact", "pairs")
NOT_FOR_FORESTS = ("prevalence", "joint", "pairs", "words")
NOT_FOR_KERNELS = ("indicator", "prevalence", "pairs", "words")


@dataclass(frozen=True)
class Size:
    """The size of a problem."""

    rows: int
    width: int  # the columns of a prediction
    pace: float = 1.0  # a factor on the learning rates, by which the rounds are divided
    columns: int = 0  # of the raw table, or 0 if an earlier step makes it

    def trees(self, rate: float, rounds: float, kind: type[Trees] = Trees, **more: Any) -> Trees:
        """Boosted trees with this rate and at most these rounds, adjusted to the size."""
        pace = self.pace * min(max(self.rows / LARGE, 1) ** 0.4, 3)  # many rows bear longer steps
        rounds = max(rounds / pace / max(self.width / 2, 1), 20)  # each has a tree for each class
        return kind(min(rate * pace, 0.3), max_rounds=round(rounds), **more)


def _booster(size: Size) -> Trees:
    return size.trees(0.2, 1_000, breadth=0.125, leaf_share=0.2, omit=NOT_RAW)


def _crossed_booster(size: Size) -> Trees:
    settings = {"feature_fraction": 0.3, "lambda_l2": 4.0, "max_depth": 9, "max_bin": 127}
    shape: dict[str, Any] = {"breadth": 0.45, "leaf_share": 0.3, "column_share": 1}
    return size.trees(0.08, 700, CrossedTrees, **shape, omit=NOT_CODED, settings=settings)


def _random_booster(size: Size) -> Trees:
    settings = {"feature_fraction": 0.6, "max_bin": 127}
    shape: dict[str, Any] = {
        "breadth": 0.4,
        "leaf_share": 0.35,
        "column_share": 1,
        "random_splits": True,
    }
    return size.trees(0.1, 200, **shape, omit=("level",), settings=settings)


def _long_booster(size: Size) -> Trees:
    shape: dict[str, Any] = {
        "leaves": 32,
        "leaf_share": 0.2,
        "column_share": 0.7,
        "random_splits": True,
    }
    settings = {"max_depth": 6, "lambda_l2": 3.0}
    return size.trees(0.16, 1_500, **shape, omit=NOT_CODED, settings=settings)


def _network(size: Size, widths: tuple[int, ...], rate: float, **more: Any) -> Network:
    rounds = round((80 if size.rows < LARGE else 50) / size.pace)
    return Network(widths, rate, max_rounds=rounds, omit=NOT_FOR_NETWORKS, **more)


def _muon_network(size: Size, widths: tuple[int, ...], pieces: int) -> Network:
    """Classes bear more shrinkage than a quantity, whose error counts however sure the fit is."""
    rate, sparsity, dropout = (0.014, 0.035, 0.0) if size.width == 1 else (0.018, 0.07, 0.15)
    inputs = {"piece_scale": 0.8, "relevance": 0.25, "sparsity": sparsity, "dropout": dropout}
    return _network(size, widths, rate * size.pace**0.5, optimizer="muon", pieces=pieces, **inputs)


# Every member that a stack can ask for by name. Under a time limit, the first come first.
MEMBERS: dict[str, Callable[[Size], Learner]] = {
    "booster": _booster,
    "linear": lambda size: Linear(6, omit=("words",)),
    "lasso": lambda size: Lasso(omit=("words",)),
    "muon_network": lambda size: _muon_network(size, (96, 64, 64), pieces=1),
    "forest": lambda size: ExtraTrees(round(48 / size.pace), omit=NOT_FOR_FORESTS),
    "crossed_booster": _crossed_booster,
    "network": lambda size: _network(size, (96, 64), 0.007, pieces=40),
    "random_booster": _random_booster,
    "wide_network": lambda size: _muon_network(size, (256, 256), pieces=16),
    "long_booster": _long_booster,
    "kernel": lambda size: Kernel(400, omit=NOT_FOR_KERNELS),
}


def _fast(size: Size) -> dict[str, Learner]:
    booster = size.trees(0.25, 150, breadth=0.2, leaf_share=0.5, omit=("indicator",))
    return {"linear": Linear(4), "booster": booster}


def _default(size: Size) -> dict[str, Learner]:
    names = ["linear", "booster", "crossed_booster", "forest", "network", "muon_network"]
    if size.rows >= HUGE:  # where these two add next to nothing
        names = [name for name in names if name not in ("linear", "network")]
    if size.columns > WIDE * size.rows:
        names.append("lasso")
    return {name: MEMBERS[name](size) for name in names}


def _thorough(size: Size) -> dict[str, Learner]:
    size = replace(size, pace=0.5)
    return {name: member(size) for name, member in MEMBERS.items()}


LIBRARIES = {None: _default, "fast": _fast, "thorough": _thorough}
