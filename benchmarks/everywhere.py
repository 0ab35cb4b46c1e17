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

import numpy as np
import pandas as pd
import polars as pl
from common import show, timed
from everywhere_calls import calls
from threadpoolctl import threadpool_limits

SHAPES = {  # rows, columns, classes (0 for regression)
    "small": (800, 12, 0),
    "long": (300_000, 6, 0),
    "wide": (1_500, 400, 0),
    "classes": (6_000, 10, 40),
}
LIBRARIES = {"pandas": lambda X: X, "polars": pl.from_pandas, "numpy": np.ascontiguousarray}


def seconds(*rivals: Callable) -> np.ndarray:
    """Each one's best time. They take turns, so that a slow spell of the machine hits all."""
    times = []
    gc.freeze()  # or the collection before each run would walk all the imported modules
    while len(times) < 3 or (np.sum(times) < 1 and len(times) < 40):
        times.append([timed(call)[0] for call in rivals])
    gc.unfreeze()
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
        gc.collect()
        for name, (ours, peer) in calls(SHAPES[shape], convert).items():
            took, theirs = seconds(ours, peer) if peer else (*seconds(ours), np.nan)
            table.setdefault(name, {})[f"{library} ms"] = 1000 * took
            table[name][f"{library} ratio"] = theirs / took
    show(pd.DataFrame(table).T.rename_axis(shape), 2)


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
    threadpool_limits(1, "blas")  # NumPy's and SciPy's pools would fight, and time would be luck
    for part in sys.argv[1:] or [*SHAPES, "growth", "importing"]:
        compare(part) if part in SHAPES else {"growth": growth, "importing": importing}[part]()
