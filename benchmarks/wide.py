"""Accuracy on wide pictures: all that clipsel sees of them, against their centre square."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import clipsel
from benchmarks.windows import SQUARE, embed
from clipsel.api.space import EmbeddingSpace
from clipsel.log import RunLog
from clipsel.settings import Settings

WIDE = (1.55, 2.5)  # the shapes that get three windows
DRAWS = 20


def as_taken(photo):
    """Keep only the photos that are wide by themselves."""
    length = max(photo.size) / min(photo.size)
    return photo if WIDE[0] < length <= WIDE[1] else None


def cut_to_16_9(photo):
    size = (512, 288) if photo.width > photo.height else (288, 512)
    return ImageOps.fit(photo, size)


def at_the_side(photo):
    frame = Image.new("RGB", (640, 360), "tan")
    left = 500 * (photo.getpixel((0, 0))[0] % 2)  # either side, whatever the class
    frame.paste(ImageOps.fit(photo, (140, 140)), (left, 110))
    return frame


SHAPES = {"as-taken": as_taken, "cut": cut_to_16_9, "side": at_the_side}


def read_class(folder, shape, most):
    pictures = []
    for path in sorted(folder.iterdir()):
        picture = shape(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
        if picture:
            pictures.append(picture)
        if len(pictures) == most:
            break
    return pictures


def accuracies(classes, examples):
    """Return each draw's balanced accuracy on the rows that its mask was not fitted on."""
    found = []
    for draw in range(DRAWS):
        random = np.random.default_rng(draw)
        shuffled = {name: random.permutation(rows) for name, rows in classes.items()}
        mask = clipsel.score({name: rows[:examples] for name, rows in shuffled.items()}).mask
        recalls = []
        for name, rows in shuffled.items():
            answers = clipsel.compare(rows[examples:], mask=mask).answers
            recalls.append(np.mean([answer.nearest == name for answer in answers]))
        found.append(100 * np.mean(recalls))
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="with classes as subfolders")
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--per-class", type=int, default=50)
    parser.add_argument("--examples", type=int, default=10)
    arguments = parser.parse_args()
    encoder = EmbeddingSpace([], Settings(), RunLog(), embeds=True)
    centres = {}
    wholes = {}
    for folder in sorted(filter(Path.is_dir, arguments.photos.iterdir())):
        pictures = read_class(folder, SHAPES[arguments.shape], arguments.per_class)
        centres[folder.name] = embed(encoder, [ImageOps.fit(each, SQUARE) for each in pictures])
        wholes[folder.name] = embed(encoder, pictures)
    centre = accuracies(centres, arguments.examples)
    whole = accuracies(wholes, arguments.examples)
    count = sum(map(len, wholes.values()))
    print(f"{count} photos: centre square {centre.mean():.1f}, clipsel {whole.mean():.1f}")


if __name__ == "__main__":
    main()
