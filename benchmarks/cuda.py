"""Checks and times the CUDA path against open_clip in float16, with no network.

The weights are seeded random ones, and the photos and texts are made up. SigLIP 2's architecture
gets CLIP's tokenizer, since its own is a download.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file

import clipsel
from benchmarks.common import print_table
from benchmarks.timing import OPEN_CLIP, fill, scratch
from clipsel.hardware import usable_cores

MODELS = ["ViT-B-32-quickgelu", "ViT-B-16-SigLIP2"]
PEER_BATCHES = {"photos": 64, "phone photos": 16, "texts": 1024}
SCALED_DOWN = (400, 533)
PHONE = (3000, 4000)
SENTENCES = Path(__file__).parent.parent / "sample_data/sentences"


def random_model(architecture, folder):
    config = open_clip.get_model_config(architecture)
    config["text_cfg"].pop("hf_tokenizer_name", None)
    resize_mode = "squash" if "SigLIP" in architecture else "shortest"
    document = {"model_cfg": config, "preprocess_cfg": {"resize_mode": resize_mode}}
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps(document))
    torch.manual_seed(0)
    weights = open_clip.create_model(architecture).state_dict()
    save_file(weights, folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def write_photos(folder, counts, size):
    """JPEG files of about a byte for every 6 pixels."""
    random = np.random.default_rng(0)
    (folder / "scenes").mkdir(parents=True)
    for index in range(counts[0]):
        coarse, fine = (
            Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8))
            for side in (6, size[0] * 2 // 5)
        )
        scene = Image.blend(coarse.resize(size), fine.resize(size), 0.25)
        scene.save(folder / "scenes" / f"{index}.jpg")
    return [fill(folder / f"{folder.name}-{count}", folder / "scenes", count) for count in counts]


def write_texts(folder, counts):
    """Distinct lines of 5 to 20 words."""
    random = np.random.default_rng(0)
    words = np.array([word for path in SENTENCES.iterdir() for word in path.read_text().split()])
    lines = [" ".join(random.choice(words, size)) for size in random.integers(5, 21, max(counts))]
    for count in counts:
        (folder / f"{count}.txt").write_text("\n".join(lines[:count]))
    return [folder / f"{count}.txt" for count in counts]


def timed(name, *arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    print(f"{name}: {seconds:.1f} s", file=sys.stderr)
    return seconds


def ours(model, source, output):
    clipsel.cache_clear()
    options = "-o", output, "--model", model, "--device", "cuda"
    return timed(f"clipsel, {source.name}", "-m", "clipsel", "embed", source, *options)


def race(model, kind, sources, counts, work):
    """The steady rate is that of the items which the large run has more than the small one."""

    def peer(source, precision):
        options = PEER_BATCHES[kind], usable_cores(), model, "cuda", precision
        name = f"open_clip {precision}, {source.name}"
        return timed(name, OPEN_CLIP, source, work / "peer.npy", *options)

    ours(model, sources[0], work / "ours.npy")  # prepares the model
    peer(sources[0], "fp32")
    found = np.load(work / "ours.npy")
    expected = np.load(work / "peer.npy")
    cosines = (found * expected).sum(1)
    assert cosines.mean() >= 0.998 and cosines.min() >= 0.99, cosines
    seconds = {
        "open_clip": [peer(source, "fp16") for source in sources],
        "clipsel": [ours(model, source, work / "ours.npy") for source in sources],
    }
    row = {"items": f"{counts[0]} and {counts[1]:,} {kind}", "least cosine": f"{cosines.min():.5f}"}
    for name, (small, large) in seconds.items():
        row[f"{name}: the few"] = f"{small:.1f} s"
        row[f"{name}: all"] = f"{large:.1f} s"
        row[f"{name}: steady"] = f"{(counts[1] - counts[0]) / (large - small):,.0f} a second"
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="open_clip architectures")
    parser.add_argument("--photos", type=int, default=20_000)
    parser.add_argument("--phone-photos", type=int, default=1_000)
    parser.add_argument("--texts", type=int, default=200_000)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch sees no CUDA GPU")
    print(f"{torch.cuda.get_device_name()}, {usable_cores()} cores, torch {torch.__version__}")
    with scratch() as folder:
        work = Path(folder)
        counts = {
            "photos": (256, arguments.photos),
            "phone photos": (16, arguments.phone_photos),
            "texts": (256, arguments.texts),
        }
        sources = {
            "photos": write_photos(work / "photos", counts["photos"], SCALED_DOWN),
            "phone photos": write_photos(work / "phone", counts["phone photos"], PHONE),
            "texts": write_texts(work, counts["texts"]),
        }
        for architecture in arguments.models:
            model = random_model(architecture, work / architecture)
            rows = [race(model, kind, sources[kind], counts[kind], work) for kind in sources]
            print_table(architecture, rows)


if __name__ == "__main__":
    main()
