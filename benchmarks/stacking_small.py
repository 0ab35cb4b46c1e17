"""The default stack on small tables: against the lasso on wide ones, and its calibration.

python benchmarks/stacking_small.py
"""

import numpy as np
from common import show
from scipy.special import logit
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from tasks import r_table

import nestfit as nf

# The package, the table, its outcome, and columns that would give the outcome away.
CLINICAL = [
    ("MASS", "birthwt", "low", ["bwt"]),
    ("MASS", "Pima.tr", "type", []),
    ("Stat2Data", "ICU", "Survive", ["ID"]),
    ("rpart", "stagec", "pgstat", ["pgtime"]),
    ("KMsurv", "burn", "D3", ["Obs", "T1", "D1", "T2", "D2", "T3"]),
    ("survival", "cancer", "status", ["time"]),
]


def over_the_lasso(seed: int) -> float:
    """Test error with 100 training rows of 500 columns, of which 4 matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2_100, 500))
    y = X[:, :4] @ [1, -1, 0.8, 0.6] * (0.7, 1.5)[seed % 2] + rng.normal(size=len(X))
    models = nf.SuperLearnerRegressor(), LassoCV(alphas=30, tol=1e-3)
    ours, theirs = (1 - m.fit(X[:100], y[:100]).score(X[100:], y[100:]) for m in models)
    return ours / theirs


def calibration_slope(package: str, item: str, outcome: str, dropped: list[str]) -> float:
    X = r_table(package, item).drop(columns=dropped)
    y = X.pop(outcome)
    slopes = []
    for seed in range(10, 15):  # one draw of the folds is too noisy
        folds = StratifiedKFold(5, shuffle=True, random_state=seed)
        p = cross_val_predict(nf.SuperLearnerClassifier(), X, y, cv=folds, method="predict_proba")
        slopes.append(LogisticRegression(C=1e6).fit(logit(p[:, 1:]), y).coef_.item())
    return np.mean(slopes)


if __name__ == "__main__":
    slopes = {case[1]: calibration_slope(*case) for case in CLINICAL}
    show([slopes | {"mean": np.mean(list(slopes.values()))}], 2)
    ratios = [over_the_lasso(seed) for seed in range(100, 106)]
    show([{"over the lasso": np.mean(ratios), "worst": max(ratios)}])
