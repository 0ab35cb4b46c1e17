"""One row through a whole chain: its time, beside the learners' own on the treated frame.

python benchmarks/latency.py
"""

import timeit
from collections.abc import Callable

import numpy as np
import pandas as pd
from common import show
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

import nestfit as nf


def milliseconds(call: Callable[[], object]) -> float:
    return 1000 * min(timeit.repeat(call, number=20, repeat=7)) / 20


def main() -> None:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(5_000, 20))).add_prefix("x")
    y = X.sum(axis=1) + np.sin(3 * X["x0"]) + rng.normal(size=len(X))
    X[X.columns[10:]] = "level " + (10 * X.iloc[:, 10:]).round().astype(str)
    members = {"ridge": Ridge(), "lightgbm": LGBMRegressor(verbose=-1)}
    lasts = {
        **members,
        "booster": HistGradientBoostingRegressor(),
        "stack": nf.SuperLearnerRegressor(members),
    }
    record, rows = X.iloc[0].to_dict(), {}
    for name, last in lasts.items():
        model = nf.chain(nf.Treatment(), last).fit(X, y)
        treated = model[0].transform(record)
        fitted = list(getattr(model[-1], "members_", {name: model[-1]}).values())
        learners = milliseconds(lambda f=fitted, t=treated: [each.predict(t) for each in f])
        whole = milliseconds(lambda m=model: m.predict(record))
        rows[name] = {"whole ms": whole, "learners ms": learners, "ratio": whole / learners}
    show(pd.DataFrame(rows).T, 2)


if __name__ == "__main__":
    main()
