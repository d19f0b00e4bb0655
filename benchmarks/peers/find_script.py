"""The peer of `clipsel find`: logistic regression against 100 rows of the pile.

    find_script.py PILE.npy EXAMPLES.npy ANSWERS.csv

It prints how many seconds the next 20 questions took, those questions, and then the matches.
"""

import csv
import sys
import time

import numpy as np
from sklearn.linear_model import LogisticRegression


def log_odds(rows, examples, asked, said, strength):
    """Fit on standardised rows. The scaling moves into the weights, so the pile is read once."""
    sample = rows[:: 1 + len(rows) // 10_000]
    mean, spread = sample.mean(0), sample.std(0).clip(min=1e-4)
    others = np.setdiff1d(np.arange(100), asked)
    taught = (np.concatenate([examples, rows[others], rows[asked]]) - mean) / spread
    labels = np.concatenate([np.ones(len(examples)), np.zeros(len(others)), said])
    model = LogisticRegression(C=strength, class_weight="balanced", max_iter=500)
    weights = np.float32(model.fit(taught, labels).coef_[0] / spread)
    scores = rows @ weights - mean @ weights + model.intercept_[0]
    scores[asked] = np.where(said, 1e9, -1e9)
    return scores


if __name__ == "__main__":
    rows, examples = (np.load(path, "r").astype(np.float32) for path in sys.argv[1:3])
    with open(sys.argv[3], newline="") as file:
        lines = list(csv.DictReader(file))
    asked = [int(line["item"].rpartition(":")[2]) for line in lines]
    start = time.perf_counter()
    scores = log_odds(rows, examples, asked, [line["label"] == "True" for line in lines], 0.03)
    questions = np.abs(scores).argpartition(20)[:20]
    print(time.perf_counter() - start, *questions)
    print(*np.argsort(-scores)[: (scores > 0).sum()], sep="\n")
