"""Data, splits, peers' settings and tables that the benchmarks share."""

import argparse
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import clipsel
from clipsel.api.space import EmbeddingSpace
from clipsel.items import Batch
from clipsel.settings import Settings
from clipsel.sources.splits import open_examples

# Each peer is shown at whichever strength does best on the test rows, which favours the peer.
STRENGTHS = (0.003, 0.01, 0.03, 0.1, 1.0)
LEAST_TEST_ROWS = 10


def data_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "folders", nargs="+", type=Path, help="each with classes as subfolders or files"
    )
    parser.add_argument(
        "--pairs", nargs="*", default=[], metavar="[FOLDER:]A/B", help="only these pairs"
    )
    parser.add_argument("--others", action="store_true", help="all pairs but those in --pairs")
    parser.add_argument("--splits", type=int, default=4)
    return parser


def load_classes(folder, **options):
    """{class: vectors}, less a test split."""
    return load_splits(folder, **options)[0]


def load_splits(folder, **options):
    """The same, and the test split's, or None."""
    settings = Settings(**options)
    return [part and _by_class(part, settings) for part in open_examples([folder], settings)]


def _by_class(dataset, settings):
    space = EmbeddingSpace.of([dataset], settings, None)
    batch = Batch.join(list(space.read(dataset)))
    return {label: part.vectors for label, part in batch.split_by("label")}


def questions(arguments):
    """Two-class questions, as {class: vectors}."""
    found = []
    for folder in arguments.folders:
        classes = load_classes(folder)
        for a, b in combinations(classes, 2):
            names = {
                f"{where}{pair}"
                for where in ("", f"{folder.name}:")
                for pair in (f"{a}/{b}", f"{b}/{a}")
            }
            if not arguments.pairs or names.isdisjoint(arguments.pairs) == arguments.others:
                found.append({a: classes[a], b: classes[b]})
    return found


def split(classes, sizes, seed):
    """Training rows by class, test rows and their labels; None if a class is too small."""
    random, sizes = np.random.default_rng(seed), np.broadcast_to(sizes, len(classes))
    train, test = {}, []
    for (name, rows), size in zip(classes.items(), sizes, strict=True):
        train[name], rest = np.split(random.permutation(rows), [size])
        test.append(rest)
    return (train, *stacked(test)) if min(map(len, test)) >= LEAST_TEST_ROWS else None


def stacked(parts):
    parts = list(parts)
    return np.concatenate(parts), np.repeat(range(len(parts)), list(map(len, parts)))


def answers(mask, rows, **options):
    """Each row's answer as a class number, and its probability."""
    found = clipsel.compare(rows, mask=mask, shares="even", **options).answers
    return np.array([mask.classes.index(a.nearest) for a in found]), np.array(
        [a.probability for a in found]
    )


def calibration_error(probabilities, right):
    """The mean gap between probability and accuracy, over bins of 5 points of probability."""
    bins = np.minimum(19, probabilities * 20).astype(int)
    return np.abs(np.bincount(bins, probabilities - right)).sum() / len(right)


def accuracy(truth, predicted):
    return 100 * balanced_accuracy_score(truth, predicted)


def probe(strength):
    model = LogisticRegression(C=strength, class_weight="balanced", max_iter=1000)
    return make_pipeline(StandardScaler(), model)


def probe_accuracies(name, train, test, truth, columns=slice(None)):
    rows, labels = stacked(train.values())
    return {
        (name, c): accuracy(truth, probe(c).fit(rows[:, columns], labels).predict(test[:, columns]))
        for c in STRENGTHS
    }


def cosine_accuracy(train, test, truth):
    means = np.stack([rows.mean(0) for rows in train.values()])
    return accuracy(truth, (test @ means.T / np.linalg.norm(means, axis=1)).argmax(1))


def run_trials(trial, cases):
    """Each figure's values over the trials. Of a peer's (name, strength) figures, the best."""
    columns = defaultdict(list)
    for figures in filter(None, Parallel(-1)(delayed(trial)(*case) for case in cases)):
        for name, value in figures.items():
            columns[name].append(value)
    best = {}
    for key, values in columns.items():
        name = key[0] if isinstance(key, tuple) else key
        if name not in best or np.mean(values) > np.mean(best[name]):
            best[name] = values
    return best


def print_table(title, rows):
    """Rows are {column: text}."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    print(
        f"\n{title}\n",
        *(f"| {' | '.join(map(str, line))} |" for line in lines),
        sep="\n",
        flush=True,
    )
