"""Do the inner layers make fewer errors than the embedding, and is the choice of them safe?

Each source is a CSV file with the columns path, label and group. The groups only keep related
pictures on one side of each split: clipsel is not told them.
"""

import argparse
import csv
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from PIL import Image, ImageEnhance

from benchmarks import common
from clipsel.api.space import EmbeddingSpace
from clipsel.encoders.inner_layers import layer_count, usual_depths
from clipsel.fit.accumulator import Accumulator
from clipsel.fit.examples import Examples
from clipsel.fit.judging import fit_and_judge
from clipsel.fit.layers import LayerContest, sample_for_layers
from clipsel.items import Batch, Item, unit_rows
from clipsel.log import RunLog
from clipsel.predict.predictor import Predictor
from clipsel.settings import Settings

SIZES = (32, 80)
MOST_TRAINING_SHARE = 0.7
CHANGES = {
    "darker": lambda picture: ImageEnhance.Brightness(picture).enhance(0.6),
    "coarser": lambda picture: picture.resize((112, 112), Image.Resampling.BILINEAR),
}


def read(items, space):
    """The items' embeddings, and their features up to the deepest layer."""
    deepest = space.stopping_at(usual_depths(space.card)[-1])
    return [
        Batch.join(list(each.embed(items, RunLog(strict=True)))).vectors
        for each in (space, deepest)
    ]


def split(labels, groups, size, seed):
    order = np.random.default_rng(seed).random(groups.max() + 1)[groups].argsort(kind="stable")
    train = []
    for label in np.unique(labels):
        rows = order[labels[order] == label]
        train += list(rows[: min(size, int(len(rows) * MOST_TRAINING_SHARE))])
    return np.array(train), np.flatnonzero(~np.isin(groups, groups[train]))


def accuracy(predictor, rows, labels):
    """An unrelated item counts as wrong."""
    names = np.array(predictor.classes)[predictor.log_probabilities(rows, "fitted").argmax(1)]
    right = (names == labels) & ~predictor.is_unrelated(rows)
    return 100 * np.mean([right[labels == label].mean() for label in set(labels)])


def trial(labels, train, tests, space):
    """`tests` are {name: (embeddings, features, labels)}, and `train` is the first two."""
    settings = Settings()
    depths = usual_depths(space.card)
    embeddings, features = train

    def up_to(depth, rows):
        return unit_rows(rows[:, : rows.shape[1] // len(depths) * (depths.index(depth) + 1)])

    stream = Accumulator(0)
    stream.add(Batch([Item(str(n), str(y), "image") for n, y in enumerate(labels)], embeddings))
    examples = Examples.of("image", stream)
    mask, overall, assessment = fit_and_judge(examples, settings, None, RunLog())
    sample = sample_for_layers(examples, 0)
    sampled = features[[int(examples.items[row].name) for row in sample]]
    by_depth = {depth: up_to(depth, sampled) for depth in depths}
    contest = LayerContest(examples, assessment.tuning.plans, sample, by_depth, settings)
    depth = contest.winner()

    found = {"layers chosen": 100 * bool(depth), "reported": 100 * overall.fitted.accuracy}
    if depth:
        layers = contest.fit(depth)
        inner = Predictor.of_mask(replace(mask, layers=layers).of_layers(), "image")
        figures = contest.figures(layers, layer_count(space.card), None, was_chosen=True)
        found |= {"depth": depth, "reported": 100 * figures.accuracy}
    for name, (test_embeddings, test_features, truth) in tests.items():
        plain = accuracy(Predictor.of_mask(mask, "image"), test_embeddings, truth)
        found[f"{name}: embedding"] = found[f"{name}: default"] = plain
        if depth:
            rows = layers.rows(up_to(depth, test_features))
            found[f"{name}: default"] = accuracy(inner, rows, truth)
    test_embeddings, _, truth = tests["test"]
    for strength in common.STRENGTHS:
        answers = common.probe(strength).fit(embeddings, labels).predict(test_embeddings)
        found["probe", strength] = common.accuracy(truth, answers)
    return found


def measure(source, arguments, space):
    with source.open(newline="") as file:
        table = list(csv.DictReader(file))
    labels = np.array([row["label"] for row in table])
    groups = np.unique([row["group"] for row in table], return_inverse=True)[1]
    whole = read([Item(row["path"], "", "image", row["path"]) for row in table], space)
    changed_rows = np.random.default_rng(0).permutation(len(table))[: arguments.changed]
    pictures = [Image.open(table[row]["path"]).convert("RGB") for row in changed_rows]
    changed = {
        name: read([Item("", "", "image", picture=change(each)) for each in pictures], space)
        for name, change in CHANGES.items()
    }
    for size in SIZES:
        columns = defaultdict(list)
        for seed in range(arguments.splits):
            train, test = split(labels, groups, size, seed)
            tests = {"test": (whole[0][test], whole[1][test], labels[test])}
            unseen = np.isin(changed_rows, test)
            for name, (embeddings, features) in changed.items():
                tests[name] = embeddings[unseen], features[unseen], labels[changed_rows[unseen]]
            found = trial(labels[train], [each[train] for each in whole], tests, space)
            for name, value in found.items():
                columns[name].append(value)
        means = {name: np.mean(values) for name, values in columns.items()}
        means["probe"] = max(means.pop(("probe", strength)) for strength in common.STRENGTHS)
        row = {name: f"{mean:.1f}" for name, mean in means.items()}
        common.print_table(f"{source.stem}, {size} examples a class, in %", [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--splits", type=int, default=4)
    parser.add_argument("--changed", type=int, default=120, help="pictures to darken and coarsen")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    logging.disable()
    space = EmbeddingSpace([], Settings(model=arguments.model), RunLog(), embeds=True)
    for source in arguments.sources:
        measure(source, arguments, space)


if __name__ == "__main__":
    main()
