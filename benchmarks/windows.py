"""Accuracy on long pictures, composed from real photos: windows against one view of the whole."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold

from clipsel.api.space import EmbeddingSpace
from clipsel.items import Item
from clipsel.log import RunLog
from clipsel.settings import Settings

SIDE = 224
SQUARE = SIDE, SIDE
VIEWS = {
    "centre square": lambda strip: ImageOps.fit(strip, SQUARE),
    "squashed": lambda strip: strip.resize(SQUARE),
    "windows": lambda strip: strip,
}
SCENES = ((3, False), (3, True), (6, False))  # the length, and whether other photos fill it


def square(path):
    return ImageOps.fit(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), SQUARE)


def strip_of(subject, length, others, random):
    """The subject stands anywhere along it, mostly across two windows."""
    strip = Image.new("RGB", (length * SIDE, SIDE), "lightgrey")
    for place in range(length) if others else ():
        strip.paste(others[random.integers(len(others))], (place * SIDE, 0))
    strip.paste(subject, (int(random.integers((length - 1) * SIDE + 1)), 0))
    return strip


def embed(encoder, pictures):
    items = [Item("", "", "image", picture=picture) for picture in pictures]
    return np.array([each.vector for each in encoder.encode(items, RunLog())])


def accuracy(fitted_on, asked, labels):
    """Held out by subject, in per cent."""
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0)
    model = LogisticRegression(C=100, max_iter=500)
    scores = [
        model.fit(fitted_on[train], labels[train]).score(asked[test], labels[test])
        for train, test in folds.split(asked, labels)
    ]
    return f"{100 * np.mean(scores):.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", type=Path, help="photos, with classes as subfolders")
    parser.add_argument("others", type=Path, help="photos of anything else, in subfolders")
    parser.add_argument("--per-class", type=int, default=40)
    arguments = parser.parse_args()
    classes = sorted(each for each in arguments.subjects.iterdir() if each.is_dir())
    paths = [path for each in classes for path in sorted(each.iterdir())[: arguments.per_class]]
    subjects = list(map(square, paths))
    labels = np.array([path.parent.name for path in paths])
    others = list(map(square, sorted(arguments.others.glob("*/*"))))
    encoder = EmbeddingSpace([], Settings(), RunLog(), embeds=True)

    alone = embed(encoder, subjects)
    print(f"The {len(paths)} photos alone: {accuracy(alone, alone, labels)}")
    print("Below: fitted on long pictures / fitted on the photos alone\n")
    print("| picture |", " | ".join(VIEWS), "|\n" + "| --- " * (1 + len(VIEWS)) + "|")
    for length, filled in SCENES:
        random = np.random.default_rng(0)
        strips = [strip_of(each, length, others if filled else [], random) for each in subjects]
        found = [
            f"{accuracy(vectors, vectors, labels)} / {accuracy(alone, vectors, labels)}"
            for vectors in (embed(encoder, map(view, strips)) for view in VIEWS.values())
        ]
        ground = "among other photos" if filled else "on a plain ground"
        print(f"| {length}:1, {ground} |", " | ".join(found), "|", flush=True)


if __name__ == "__main__":
    main()
