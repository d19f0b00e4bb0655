"""Tags against one-vs-rest logistic regression, and how far their figures can be trusted.

python -m benchmarks.tags compose OUT FOLDER...   collages of photos, tagged with their classes
python -m benchmarks.tags measure TRAIN TEST [--tags SEP]
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import clipsel
from clipsel.tag_labels import tags_of

STRENGTHS = (1, 3, 10, 30, 100)
CUTS = np.arange(0.05, 0.55, 0.05)
SIDE = 224
SIZES = {"train": 700, "test": 500}


def compose(out, folders):
    """Put one to three photos on each picture. Some classes are rare, and no photo stands twice."""
    random = np.random.default_rng(0)
    photos = {folder.name: sorted(folder.glob("*.jpg")) for folder in folders}
    shares = 1 / np.arange(2, len(photos) + 2)
    out.mkdir(exist_ok=True)
    for half, (split, count) in enumerate(SIZES.items()):
        unused = {name: list(random.permutation(own[half::2])) for name, own in photos.items()}
        rows = [("path", "label")]
        for number in range(count):
            left = np.array([bool(own) for own in unused.values()]) * shares
            names = random.choice(list(photos), random.integers(1, 4), False, left / left.sum())
            picture = Image.new("RGB", (2 * SIDE, 2 * SIDE), "grey")
            for name, corner in zip(names, random.permutation(4), strict=False):
                photo = ImageOps.fit(Image.open(unused[name].pop()), (SIDE, SIDE))
                picture.paste(photo, (corner % 2 * SIDE, corner // 2 * SIDE))
            picture.save(out / f"{split}{number}.jpg")
            rows.append((f"{split}{number}.jpg", "|".join(names)))
        with (out / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)


def f1s(truth, given):
    return [100 * f1_score(truth, given, average=kind) for kind in ("micro", "macro")]


def measure(train, test, separator):
    def marked(source):
        batch = clipsel.embed(source, tags=separator).batch
        marks = [[tag in tags_of(item.label) for tag in mask.classes] for item in batch.items]
        return batch.vectors, np.array(marks)

    result = clipsel.score(train, tags=separator)
    mask = result.mask
    rows, marks = marked(train)
    test_rows, truth = marked(test)
    answers = clipsel.load(mask).predict(test_rows)
    given = np.array([[tag in each.tags for tag in mask.classes] for each in answers])
    claimed = np.array([list(each.probabilities.values()) for each in answers])

    line = "{:<52} micro F1 {:.1f}, macro F1 {:.1f}".format
    print(line("clipsel, as score reports it", 100 * result.micro_f1, 100 * result.macro_f1))
    print(line("clipsel, on the test", *f1s(truth, given)))
    for name, which in (("given", given), ("over a half", claimed > 0.5)):
        print(f"tags {name}: claimed {claimed[which].mean():.1%}, right {truth[which].mean():.1%}")
    for strength in STRENGTHS:
        peers = [LogisticRegression(C=strength, max_iter=500).fit(rows, own) for own in marks.T]
        chances = np.stack([peer.predict_proba(test_rows)[:, 1] for peer in peers], 1)
        # The cut is chosen on the test, which favours the peer.
        cut = max(CUTS, key=lambda cut: f1s(truth, chances > cut)[0])
        name = f"logistic regression, C={strength}, cut at {cut:.2f}"
        print(line(name, *f1s(truth, chances > cut)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["compose", "measure"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--tags")
    arguments = parser.parse_args()
    if arguments.step == "compose":
        compose(arguments.paths[0], arguments.paths[1:])
    else:
        measure(*arguments.paths, arguments.tags)
