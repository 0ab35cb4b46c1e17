"""Every public call beside its nearest peer, in each library and on each shape of table.

    python benchmarks/everywhere.py [shape ...]

A ratio is the peer's time over nestfit's for the same work, so above 1 is faster. "x10" is how
many times longer nestfit takes, and how much more memory it holds at its peak, on ten times the
rows. The learners are fast ones, so that what is timed is mostly nestfit and its peer.
"""

import gc
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from common import show, timed
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.feature_selection import SelectFpr, f_classif, f_regression
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.utils import _safe_indexing

import nestfit as nf

Calls = dict[str, tuple[Callable, Callable | None]]  # nestfit's call and its peer's
SHAPES = {  # rows, columns, classes (0 for regression)
    "small": (500, 8, 0),
    "long": (200_000, 8, 0),
    "wide": (2_000, 300, 0),
    "classes": (10_000, 8, 30),
}
LIBRARIES = {"pandas": lambda X: X, "polars": pl.from_pandas, "numpy": np.ascontiguousarray}


def make(rows: int, width: int, classes: int) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, width))).add_prefix("x")
    y = X.iloc[:, :4].sum(axis=1).to_numpy() + rng.normal(size=rows)
    text = "level " + (X * 20).round().astype(int).astype(str)
    return X, text, pd.qcut(y, classes, labels=False) if classes else y


def calls(shape: tuple[int, int, int], convert: Callable) -> Calls:
    numbers, text, y = make(*shape)
    late = numbers.assign(x0=numbers["x0"].mask(numbers.index < 0.8 * len(y)))
    X, T, E = map(convert, (numbers, text, late))
    T_new = convert(pd.DataFrame({c: np.roll(text[c], j) for j, c in enumerate(text)}))
    classify = shape[2] > 0
    a, b = (GaussianNB(), GaussianNB(var_smoothing=0.1)) if classify else (Ridge(), Ridge(1e3))
    method = "predict_proba" if classify else "predict"
    members = [("a", a), ("b", b)]
    stack = (nf.SuperLearnerClassifier if classify else nf.SuperLearnerRegressor)(members)
    their_stack = (StackingClassifier if classify else StackingRegressor)(members)
    boost = (nf.DatasetBoostClassifier if classify else nf.DatasetBoostRegressor)(a, a)
    impact, chain = nf.Treatment(["impact"]), nf.chain(nf.Treatment(["impact"]), a)
    encoder, pipeline = TargetEncoder(), make_pipeline(TargetEncoder(), a)
    scaled, their_scaled = nf.chain(StandardScaler(), a), make_pipeline(StandardScaler(), a)
    fitted_scaled = clone(their_scaled).fit(X, y)
    selector = SelectFpr(f_classif if classify else f_regression)
    scoring = ["neg_log_loss", "accuracy"] if classify else ["neg_mean_squared_error", "r2"]
    metrics = ["log_loss", "accuracy"] if classify else ["mse", "r2"]
    report = cache(lambda: nf.evaluate(stack, X, y, metrics=metrics))
    scores = cache(lambda: getattr(stack, method)(X))

    def their_evaluation() -> None:
        for model in (their_stack, a, b):
            cross_validate(model, X, y, scoring=scoring)
        their_stack.fit(X, y)
        for model in (their_stack, *their_stack.estimators_):
            getattr(model, method)(X)

    def their_cross_frame() -> None:
        cross_val_predict(a, X, y, method=method)
        a.fit(X, y)

    return {
        "Treatment.fit_transform": (
            lambda: impact.fit_transform(T, y),
            lambda: encoder.fit_transform(T, y),
        ),
        "Treatment.transform": (lambda: impact.transform(T_new), lambda: encoder.transform(T_new)),
        "to_json and from_json": (lambda: nf.Treatment.from_json(impact.to_json()), None),
        "to_sql": (lambda: impact.to_sql("t"), None),
        **step_calls("SelectSignificant", nf.SelectSignificant(), selector, X, y),
        **step_calls("YAwarePCA", nf.YAwarePCA(3), make_pipeline(StandardScaler(), PCA(3)), X, y),
        "fit_model, apply_model": (
            lambda: nf.apply_model(nf.fit_model(a, X, y), X),
            lambda: getattr(clone(make_pipeline(a)).fit(X, y), method)(X),
        ),
        "cross_frame": (lambda: nf.cross_frame(a, X, y), their_cross_frame),
        "chain.fit, scaler": (lambda: scaled.fit(X, y), lambda: clone(their_scaled).fit(X, y)),
        "chain.predict, scaler": (lambda: scaled.predict(X), lambda: fitted_scaled.predict(X)),
        "chain.fit": (lambda: chain.fit(T, y), lambda: pipeline.fit(T, y)),
        "chain.predict": (lambda: chain.predict(T_new), lambda: pipeline.predict(T_new)),
        "SuperLearner.fit": (lambda: stack.fit(X, y), lambda: their_stack.fit(X, y)),
        "SuperLearner.predict": (lambda: stack.predict(X), lambda: their_stack.predict(X)),
        "evaluate": (lambda: nf.evaluate(stack, X, y, metrics=metrics), their_evaluation),
        "Report.to_html": (lambda: report().to_html(), None),
        "find_eras": (lambda: nf.find_eras(E), None),
        "adaboost_weights": (lambda: nf.adaboost_weights(y, scores()), None),
        "DatasetBoost.fit": (lambda: boost.fit(E, y), None),
        "DatasetBoost.predict": (lambda: boost.predict(X), None),
        "transfer_study": (
            lambda: nf.transfer_study(boost, X, y, old_fractions=[0.8], drift=False, repeats=1),
            None,
        ),
        "audit": (lambda: nf.audit(make_pipeline(StandardScaler(), a), X, y), None),
    }


def step_calls(name: str, ours: Any, peer: Any, X: Any, y: np.ndarray) -> Calls:
    """A cross-frame takes the peer a fit for each fold, and one for new rows."""

    def their_cross_frame() -> None:
        for train, held in KFold().split(X):
            clone(peer).fit(_safe_indexing(X, train), y[train]).transform(_safe_indexing(X, held))
        peer.fit(X, y)

    return {
        f"{name}.fit": (lambda: ours.fit(X, y), lambda: peer.fit(X, y)),
        f"{name}.fit_transform": (lambda: ours.fit_transform(X, y), their_cross_frame),
        f"{name}.transform": (lambda: ours.transform(X), lambda: peer.transform(X)),
    }


def seconds(*rivals: Callable) -> np.ndarray:
    """Each one's best time. They take turns, so that a slow spell of the machine hits all."""
    times = []
    while len(times) < 2 or (np.sum(times) < 1.5 and len(times) < 40):
        times.append([timed(call)[0] for call in rivals])
    return np.min(times, axis=0)


def peak(call: Callable) -> int:
    tracemalloc.start()
    call()
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size


def compare(shape: str) -> None:
    table: dict[str, dict[str, float]] = {}
    for library, convert in LIBRARIES.items():
        for name, (ours, peer) in calls(SHAPES[shape], convert).items():
            took, theirs = seconds(ours, peer or (lambda: None))
            table.setdefault(name, {})[f"{library} ms"] = 1000 * took
            table[name][f"{library} ratio"] = theirs / took if peer else np.nan
    show(pd.DataFrame(table).T.rename_axis(shape), 1)


def growth() -> None:
    small, large = (
        {
            name: (seconds(ours)[0], peak(ours))
            for name, (ours, _) in calls((rows, 8, 0), LIBRARIES["pandas"]).items()
        }
        for rows in (30_000, 300_000)
    )
    ratios = {name: np.divide(large[name], small[name]) for name in small}
    show(pd.DataFrame(ratios, index=["time x10", "memory x10"]).T, 1)


def importing() -> None:
    """With compiled bytecode at hand, as it is after an installation."""
    code = (
        "import time, numpy, scipy.optimize, pandas, polars, joblib, tqdm, sklearn.pipeline, "
        "sklearn.model_selection; start = time.perf_counter(); import nestfit; "
        "print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-E", "-X", f"pycache_prefix={folder}", "-c", code]
        took = min(float(subprocess.check_output(command)) for _ in range(4))
    print(f"import nestfit adds {took:.3f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gc.freeze()  # or each collection between runs would walk all the imported modules
    for part in sys.argv[1:] or [*SHAPES, "growth", "importing"]:
        compare(part) if part in SHAPES else {"growth": growth, "importing": importing}[part]()
