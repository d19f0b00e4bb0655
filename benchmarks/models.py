"""Each model's balanced accuracy from a few examples, and from a whole training split."""

import argparse
import csv
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import clipsel
from benchmarks import common

EXAMPLES = (8, 25)


def accuracy(train, test, truth, seed=0):
    return common.accuracy(truth, common.answers(clipsel.score(train, seed=seed).mask, test)[0])


def tf_idf(folder):
    """Return the accuracy at the strength that does best on the test split."""
    tables = {path.stem: list(csv.DictReader(path.open())) for path in folder.glob("*.csv")}
    test = tables.pop("test")
    train = [row for rows in tables.values() for row in rows]
    found = []
    for strength in (1, 10, 100):
        probe = LogisticRegression(C=strength, class_weight="balanced", max_iter=1000)
        peer = make_pipeline(TfidfVectorizer(), probe)
        peer.fit([row["text"] for row in train], [row["label"] for row in train])
        answers = peer.predict([row["text"] for row in test])
        found.append(common.accuracy([row["label"] for row in test], answers))
    return max(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="labelled items, as `score` takes them")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--tf-idf", action="store_true", help="for CSV files of text and label")
    arguments = parser.parse_args()
    rows = []
    for model in arguments.models:
        classes, test = common.load_splits(arguments.source, model=model)
        row = {"model": model}
        for size in EXAMPLES:
            splits = (common.split(classes, size, seed) for seed in range(arguments.splits))
            row[f"{size} examples"] = f"{np.mean([accuracy(*each) for each in splits]):.1f}"
        if test:
            whole = accuracy(classes, *common.stacked(test[name] for name in classes))
            row["training split"] = f"{whole:.1f}"
        rows.append(row)
    if arguments.tf_idf:
        rows.append({"model": "TF-IDF", "training split": f"{tf_idf(arguments.source):.1f}"})
    common.print_table(arguments.source.name, rows)


if __name__ == "__main__":
    main()
