"""How often `explain` names the right thing, and how often it names something that is not there."""

import argparse
import re
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.common import print_table
from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import load_vocabulary
from clipsel.explaining.shortcuts import find_shortcuts
from clipsel.explaining.vocabulary import TextLexicon
from clipsel.explaining.words import describe_change, explain_pairs
from clipsel.items import Batch, Item, unit_rows
from clipsel.log import RunLog
from clipsel.settings import Settings
from tests.planting import PLANTS, labelled

# Model-written, before any class's result was seen.
SYNONYMS = {
    "aquarium fish": ["tropical fish", "aquarium"],
    "cattle": ["cow"],
    "couch": ["sofa"],
    "cup": ["mug"],
    "flatfish": ["flounder"],
    "ray": ["stingray"],
    "road": ["highway"],
    "streetcar": ["tram"],
    "sweet pepper": ["bell pepper"],
    "plain": ["grassland", "steppe"],
}
SIDE = 30


class Bench:
    def __init__(self, trials):
        self.trials = trials
        self.random = np.random.default_rng(0)
        self.space = EmbeddingSpace([], Settings(), RunLog(), embeds=True)
        self.vocabulary = load_vocabulary(self.space)

    def embedded(self, paths):
        items = [Item(str(path), path.parent.name, "image", str(path)) for path in paths]
        return Batch.join(list(self.space.embed(items, RunLog())))

    def drawn(self, batch, count):
        return batch.take(self.random.permutation(len(batch.items))[:count].tolist())

    def words(self, batch, pairs, groups=None):
        groups = np.arange(len(batch.items)) if groups is None else groups
        vocabulary = None if batch.items[0].text else self.vocabulary
        return explain_pairs(batch, groups, pairs, vocabulary, self.random.integers(2**31))

    def fits(self, word, batch):
        if batch.items[0].text:
            return TextLexicon([item.text for item in batch.items], [word]).values[:, 0]
        return batch.vectors @ self.vocabulary.vectors[self.vocabulary.words.index(word)]

    def shortcuts(self, batch, groups=None):
        groups = np.arange(len(batch.items)) if groups is None else groups
        return find_shortcuts(batch, groups, self.vocabulary, self.random.integers(2**31))

    def change(self, old, new):
        groups = np.arange(len(old.items) + len(new.items))
        return describe_change(old, new, groups, self.vocabulary, self.random.integers(2**31))


def stored(vectors, labels):
    return Batch([Item("", str(label), "image") for label in labels], unit_rows(vectors))


def class_files(folder):
    """{class: batch}, from a .npy file of pictures' vectors or a .txt file of texts for each."""
    found = {}
    for path in sorted(folder.glob("*.npy")):
        rows = np.load(path)
        found[path.stem] = stored(rows, [path.stem] * len(rows))
    for path in sorted(folder.glob("*.txt")):
        items = [Item("", path.stem, "text", text=line) for line in path.read_text().splitlines()]
        found[path.stem] = Batch(items, np.ones((len(items), 1)))
    return found


def share(outcomes):
    return f"{np.mean(outcomes):.1%} of {len(outcomes):,}"


def names(bench, path):
    """PATH: CIFAR-100 as an .npz file. Is a class's name among its five words?"""
    with np.load(path) as file:
        batch = stored(file["embeddings"], file["labels"])
    classes = list(batch.rows_by("label"))
    exact = []
    loose = []
    misses = Counter()
    for _ in range(bench.trials):
        [pair] = bench.words(batch, [bench.random.choice(classes, 2, replace=False).tolist()])
        for label, words in pair.words.items():
            name = label.replace("_", " ")
            shown = [word.word for word in words]
            wanted = "|".join([name, *SYNONYMS.get(name, [])])
            exact.append(any(re.fullmatch(f"{name}s?", word) for word in shown))
            # "military tank" names a tank, but "baby clothes" no baby.
            loose.append(any(re.fullmatch(f"(.+ )?({wanted})s?", word) for word in shown))
            misses[name] += not loose[-1]
    print_table("In the top five", [{"name": share(exact), "or a synonym": share(loose)}])
    print("\nMissed:", dict((+misses).most_common()))


def held_out(bench, folder):
    """PATH: a .npy or .txt file for each class. Do the AUCs hold on fresh rows?"""
    classes = class_files(folder)
    rows = []
    for size in (15, 30, 60):
        areas = []
        for a, b in combinations(classes, 2):
            both = [bench.drawn(classes[name], None) for name in (a, b)]
            seen = Batch.join([each.take(list(range(size))) for each in both])
            fresh = Batch.join([each.take(list(range(size, len(each.items)))) for each in both])
            for name, words in bench.words(seen, [(a, b)])[0].words.items():
                inside = [item.label == name for item in fresh.items]
                for word in words:
                    areas.append((word.auc, roc_auc_score(inside, bench.fits(word.word, fresh))))
        said, true = np.transpose(areas)
        figures = {"reported": said.mean(), "on fresh rows": true.mean(), "least": true.min()}
        rows.append(
            {"a class": size, "words": len(said)} | {k: f"{v:.3f}" for k, v in figures.items()}
        )
    print_table("Mean AUC", rows)


def false_words(bench, path):
    """PATH: a .npy or .txt file for each class. How many runs on shuffled labels show a word?"""
    pool = Batch.join(list(class_files(path).values()))
    rows = []
    for sizes, views in (([30, 30], 1), ([10, 100], 1), ([30] * 4, 1), ([12, 12], 4)):
        shown = []
        classes = "abcd"[: len(sizes)]
        for _ in range(bench.trials):
            batch = labelled(bench.drawn(pool, sum(sizes)), np.repeat(list(classes), sizes))
            groups = np.repeat(np.arange(sum(sizes)), views)
            pairs = bench.words(
                batch.take(groups.tolist()), [*combinations(classes, 2)][:5], groups
            )
            shown.append(any(words for pair in pairs for words in pair.words.values()))
        rows.append({"classes": sizes, "pairs": len(pairs), "views": views, "runs": share(shown)})
    print_table("Runs that show a word, with shuffled labels", rows)


def planted(bench, folder):
    """PATH: photos, at any depth. Is a planted shortcut named, and nothing else?"""
    paths = bench.random.permutation(sorted(folder.rglob("*.jpg"))).tolist()
    originals = paths[: 2 * SIDE]
    clean = bench.embedded(paths[2 * SIDE :])
    rows = []
    with tempfile.TemporaryDirectory() as work:
        for name, (kind, change, suffix) in PLANTS.items():
            copies = [Path(work, f"{name} {number}.{suffix}") for number in range(len(originals))]
            for original, copy in zip(originals, copies, strict=True):
                change(Image.open(original).convert("RGB")).save(copy, quality=90)
            changed = bench.embedded(copies)
            named = []
            others = Counter()
            for _ in range(bench.trials):
                sides = [bench.drawn(each, SIDE) for each in (changed, clean)]
                found = bench.shortcuts(labelled(Batch.join(sides), np.repeat(["a", "b"], SIDE)))
                named.append(any((each.kind, each.label) == (kind, "a") for each in found))
                others.update(each.kind for each in found if each.kind != kind)
            said = ", ".join(bench.change(bench.drawn(clean, 100), changed))
            rows.append(
                {"planted": name, "named": share(named), "others": dict(others), "drift": said}
            )
    print_table(f"Planted in {SIDE} + {SIDE} pictures", rows)


def false_shortcuts(bench, folder):
    """PATH: photos, at any depth. How many runs on shuffled labels name a shortcut?"""
    pool = bench.embedded(sorted(folder.rglob("*.jpg")))
    rows = []
    for sizes, views in (([30, 30], 1), ([12] * 5, 1), ([12, 12], 4)):
        alarms = []
        labels = np.repeat(list("abcde"[: len(sizes)]), sizes)
        for _ in range(bench.trials):
            groups = np.repeat(np.arange(sum(sizes)), views)
            batch = labelled(bench.drawn(pool, sum(sizes)), labels).take(groups.tolist())
            alarms.append(bool(bench.shortcuts(batch, groups)))
        rows.append({"classes": sizes, "views": views, "runs": share(alarms)})
    print_table("Runs that name a shortcut, with shuffled labels", rows)


def admixture(bench, folder):
    """PATH: a .npy file for each class. What does drift say when a fifth is of a new class?"""
    classes = class_files(folder)
    rows = []
    for name, added in classes.items():
        usual = Batch.join([batch for other, batch in classes.items() if other != name])
        usual = bench.drawn(usual, 360)
        new = Batch.join([usual.take(list(range(200, 360))), bench.drawn(added, 40)])
        said = bench.change(usual.take(list(range(200))), new)
        rows.append({"added": name, "drift": ", ".join(said)})
    print_table("200 against 160 + 40", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for each in (names, held_out, false_words, planted, false_shortcuts, admixture):
        command = commands.add_parser(each.__name__.replace("_", "-"), help=each.__doc__)
        command.add_argument("path", type=Path, metavar="PATH")
        command.add_argument("--trials", type=int, default=200)
        command.set_defaults(run=each)
    arguments = parser.parse_args()
    arguments.run(Bench(arguments.trials), arguments.path)
