"""The peer: LogisticRegressionCV on standardised rows, with five strengths and five folds.

Usage: probe_script.py VECTORS.npz
"""

import sys

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

stored = np.load(sys.argv[1])
search = LogisticRegressionCV(Cs=[0.003, 0.01, 0.03, 0.1, 1.0], cv=5, max_iter=1000)
make_pipeline(StandardScaler(), search).fit(stored["embeddings"], stored["labels"])
