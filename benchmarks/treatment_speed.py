"""Treatment's time beside TargetEncoder's and vtreat's, on 10 string columns.

python benchmarks/treatment_speed.py [impact] [small] [vtreat] [row] [dates]
"""

import gc
import sys
import timeit
from collections.abc import Callable
from functools import partial
from time import perf_counter, process_time

import numpy as np
import pandas as pd
import polars as pl
from common import best_time, show
from encoding_vtreat import PYTHON, vtreat_frames
from sklearn.preprocessing import TargetEncoder

import nestfit as nf

LEVELS = np.geomspace(10, 100_000, 10).astype(int)
FORMS = {
    "polars": pl.from_pandas,
    "pandas str": lambda X: X,
    "pandas category": lambda X: X.astype("category"),
    "pandas object": lambda X: X.astype(object),
}


def strings(n: int, levels: np.ndarray = LEVELS, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(seed)
    columns, y = {}, rng.normal(size=n)
    for j, count in enumerate(levels):
        codes = rng.integers(count, size=n)
        columns[f"c{j}"] = pd.array([f"level_{i}" for i in range(count)], "string[pyarrow]")[codes]
        y += 0.3 * np.sin(codes)
    return pd.DataFrame(columns).astype("str"), y


def best_times(call: Callable[[], object], repeats: int) -> np.ndarray:
    """The least seconds on the clock, and the least of the processors."""

    def once() -> tuple[float, float]:
        gc.collect()
        clock, processor = perf_counter(), process_time()
        call()
        return perf_counter() - clock, process_time() - processor

    return np.min([once() for _ in range(repeats)], axis=0)


def against_target_encoder(X: object, y: np.ndarray, new: object, repeats: int) -> dict:
    ours, theirs = nf.Treatment(coders=["impact"]), TargetEncoder()
    found = {}
    for method, arguments in (("fit_transform", (X, y)), ("transform", (new,))):
        own = best_times(partial(getattr(ours, method), *arguments), max(repeats, 5))
        rival = best_times(partial(getattr(theirs, method), *arguments), repeats)
        for j, clock in enumerate(("clock", "processor")):
            found |= {(method, clock, "s"): own[j], (method, clock, "ratio"): rival[j] / own[j]}
    return found


def impact(n: int = 1_000_000, repeats: int = 2) -> None:
    """TargetEncoder takes seconds, which vary little, so it has fewer runs than Treatment."""
    (X, y), (new, _) = strings(n), strings(n, seed=1)
    rows = {
        f"{n:,} rows, {name}": against_target_encoder(form(X), y, form(new), repeats)
        for name, form in FORMS.items()
    }
    rows[f"{n:,} rows, polars, binary y"] = against_target_encoder(
        pl.from_pandas(X), y > 0, pl.from_pandas(new), repeats
    )
    show(pd.DataFrame(rows).T, 4)


def small() -> None:
    impact(1_000, repeats=10)


def vtreat() -> None:
    X, y = strings(200_000)
    ours = best_time(lambda: nf.Treatment().fit_transform(X, y))
    theirs = vtreat_frames(X, y, X[:10])[2] if PYTHON else np.nan
    show([{"Treatment() s": ours, "vtreat s": theirs, "ratio": theirs / ours}])


def milliseconds(model: object, row: object, number: int = 200) -> float:
    return 1e3 * np.median(timeit.repeat(lambda: model.transform(row), number=1, repeat=number))


def row() -> None:
    X, y = strings(500_000, np.full(10, 100_000))
    rows = {}
    for name in ("pandas str", "polars"):
        table = FORMS[name](X)
        ours = milliseconds(nf.Treatment().fit(table, y), table[:1])
        theirs = milliseconds(TargetEncoder().fit(table, y), table[:1], 10)
        rows[f"one row, {name}"] = {"ms": ours, "TargetEncoder ms": theirs, "ratio": theirs / ours}
    X, y = strings(100_000)
    X = X.join(pd.DataFrame(np.random.default_rng(0).normal(size=(len(y), 10))).add_prefix("x"))
    for name in ("pandas str", "polars"):
        treatment = nf.Treatment().fit(FORMS[name](X), y)
        rows[f"dict of 20 columns, fitted on {name}"] = {
            "ms": milliseconds(treatment, X.iloc[0].to_dict()),
            "outputs": len(treatment.get_feature_names_out()),
        }
    show(pd.DataFrame(rows).T)


def dates(n: int = 200_000) -> None:
    """Processor time for ISO 8601 text with few repeats, beside that of pandas' parser."""
    seconds = np.random.default_rng(0).integers(10**8, size=n)
    plain = pd.Series((np.datetime64("2020-01-01T00:00:00") + seconds).astype(str))
    rows = {}
    for texts in (plain, plain + ".250", plain + "+01:00"):
        ours = best_times(partial(nf.Treatment().fit_transform, texts.to_frame("at")), 2)[1]
        theirs = best_times(partial(pd.to_datetime, texts, format="ISO8601"), 2)[1]
        rows[texts[0]] = {"Treatment() s": ours, "pd.to_datetime s": theirs}
    show(pd.DataFrame(rows).T)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (impact, small, vtreat, row, dates)}
    for name in sys.argv[1:] or parts:
        parts[name]()
