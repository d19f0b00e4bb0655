"""The time of one new item through `clipsel.load`, alone and from one thread for each core."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import clipsel
from benchmarks.common import print_table
from benchmarks.timing import photos_in, texts_in
from clipsel.decoding.pictures import model_windows
from clipsel.encoders.cache import Cache
from clipsel.encoders.engines import LocalEncoder, locate
from clipsel.hardware import usable_cores
from clipsel.log import RunLog
from clipsel.settings import Settings

ITEMS = 40


def milliseconds(work, items, threads):
    def timed(item):
        start = time.perf_counter()
        work(item)
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:
        return f"{1000 * np.median(list(pool.map(timed, items))):.1f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--texts", type=Path, required=True)
    parser.add_argument("--model", default="ViT-B-32/openai")
    arguments = parser.parse_args()
    card = locate(arguments.model, Cache())
    tower = LocalEncoder(card, Settings(device="cpu"), RunLog()).tower("image", usable_cores())
    photos = [path.read_bytes() for path in photos_in(arguments.photos)[:ITEMS]]
    pixels = [model_windows(photo, card.preprocess, draft=True).pixels for photo in photos]

    for_photos, for_texts = (
        clipsel.load(clipsel.score(source, max_per_class=8, model=arguments.model).mask)
        for source in (arguments.photos, arguments.texts)
    )
    cases = {
        "a text": (lambda text: for_texts.predict(texts=text), texts_in(arguments.texts, ITEMS)),
        "a photo": (for_photos.predict, photos),
        "the model's own part of a photo": (tower.run, pixels),
    }
    rows = [
        {"case": name} | {f"{n} at once": milliseconds(*case, n) for n in (1, usable_cores())}
        for name, case in cases.items()
    ]
    print_table(arguments.model, rows)


if __name__ == "__main__":
    main()
