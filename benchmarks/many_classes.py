"""All the classes of each data set at once: accuracy, honesty, label words and short masks."""

import logging

import numpy as np
from sklearn.feature_selection import RFE, f_classif
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import scale

import clipsel
from benchmarks import common
from benchmarks.peers.few_shot import ape_order, gda_scores
from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import word_vectors
from clipsel.items import unit_rows
from clipsel.log import RunLog
from clipsel.settings import DEFAULT_MODEL, Settings

WORD_WEIGHTS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)  # of GDA beside the zero-shot logits
SHORT_SIZES = (32, 64)


def draw(splits, examples, seed):
    """The test rows are the data set's own, or else those that were not drawn."""
    classes, test = splits
    if test is None:
        return common.split(classes, examples, seed)
    random = np.random.default_rng(seed)
    train = {name: random.permutation(rows)[:examples] for name, rows in classes.items()}
    return train, *common.stacked(test[name] for name in train)


def default_trial(splits, examples, seed):
    train, test, truth = draw(splits, examples, seed)
    scored = clipsel.score(train, seed=seed)
    predicted, probabilities = common.answers(scored.mask, test)
    return {
        "cosine": common.cosine_accuracy(train, test, truth),
        "GDA": common.accuracy(truth, gda_scores(*common.stacked(train.values()), test).argmax(1)),
        **common.probe_accuracies("probe", train, test, truth),
        "clipsel": common.accuracy(truth, predicted),
        "reported": 100 * scored.overall[0].fitted.accuracy,
        "calibration error, %": 100 * common.calibration_error(probabilities, predicted == truth),
        "median k": np.median([pair.k for pair in scored.results]),
    }


def words_trial(splits, examples, seed):
    logging.disable()
    train, test, truth = draw(splits, examples, seed)
    space = EmbeddingSpace([], Settings(), RunLog(), embeds=True)
    words = unit_rows(word_vectors([name.replace("_", " ") for name in train], "image", space))
    gda, zero_shot = gda_scores(*common.stacked(train.values()), test), 100 * test @ words.T
    found = clipsel.compare(test, examples=train, label_names=True, model=DEFAULT_MODEL, seed=seed)
    return {
        "words alone": common.accuracy(truth, zero_shot.argmax(1)),
        **{
            ("GDA", w): common.accuracy(truth, (zero_shot + w * gda).argmax(1))
            for w in WORD_WEIGHTS
        },
        "clipsel": common.accuracy(truth, [found.classes.index(a.nearest) for a in found.answers]),
    }


def short_trial(splits, examples, seed):
    """Each peer's dimensions are shown with the best of GDA and the probes."""
    train, test, truth = draw(splits, examples, seed)
    rows, labels = common.stacked(train.values())
    removed = RFE(RidgeClassifier(100), n_features_to_select=16, step=16).fit(scale(rows), labels)
    orders = {
        "SelectKBest": np.argsort(-f_classif(rows, labels)[0]),
        "RFE": np.argsort(removed.ranking_, kind="stable"),
        "APE": ape_order(rows, labels),
    }
    figures = {}
    for k in SHORT_SIZES:
        mask = clipsel.score(train, k=k, shared=True, seed=seed).mask
        figures[f"clipsel {k}"] = common.accuracy(truth, common.answers(mask, test)[0])
        for name, order in orders.items():
            kept, name = order[:k], f"{name} {k}"
            figures |= common.probe_accuracies(name, train, test, truth, kept)
            gda = gda_scores(rows[:, kept], labels, test[:, kept])
            figures[name, "GDA"] = common.accuracy(truth, gda.argmax(1))
    return figures


def main():
    trials = {"default": default_trial, "words": words_trial, "short": short_trial}
    parser = common.data_parser(__doc__)
    parser.add_argument("--trial", choices=trials, default="default")
    parser.add_argument("--examples", type=int, nargs="+", default=[32])
    arguments, rows = parser.parse_args(), []
    for folder in arguments.folders:
        splits = common.load_splits(folder)
        for examples in arguments.examples:
            cases = [(splits, examples, seed) for seed in range(arguments.splits)]
            found = common.run_trials(trials[arguments.trial], cases)
            figures = {name: f"{np.mean(values):.1f}" for name, values in found.items()}
            rows.append(
                {"set": folder.name, "classes": len(splits[0]), "examples": examples} | figures
            )
    common.print_table("Balanced accuracy in %", rows)


if __name__ == "__main__":
    main()
