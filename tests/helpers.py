import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_data"
CLIPSEL = str(Path(sys.executable).with_name("clipsel"))

TINY = {
    "embed_dim": 48,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "head_width": 32, "patch_size": 8},
    "text_cfg": {"context_length": 24, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
}


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def refused(self, *words, code=2):
        """One line that holds these words, and no result."""
        assert (self.code, self.out) == (code, ""), self
        line = self.err.splitlines()[-1]
        assert line.startswith("error: "), self.err
        assert "Traceback" not in self.err, self.err
        assert all(word in line for word in words), line
        return True


def installed(*arguments, **options):
    """Run the installed command in a process of its own."""
    done = subprocess.run(
        [CLIPSEL, *map(str, arguments)], capture_output=True, text=True, **options
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def save_model(folder, seed=0, config=TINY, **preprocess):
    """An open_clip model with seeded random weights, as a --model name."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    folder.mkdir(exist_ok=True)
    torch.manual_seed(seed)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    document = {"model_cfg": config, "preprocess_cfg": preprocess}
    (folder / "open_clip_config.json").write_text(json.dumps(document))
    return f"local-dir:{folder}"


def stock_vectors(name, pictures=(), texts=(), tag=None):
    """The independent reference: open_clip as its README uses it."""
    import open_clip
    import torch

    model, _, preprocess = open_clip.create_model_and_transforms(name, tag)
    with torch.no_grad():
        if texts:
            return model.eval().encode_text(open_clip.get_tokenizer(name)(texts), True).numpy()
        batch = torch.stack([preprocess(Image.open(path)) for path in pictures])
        return model.eval().encode_image(batch, True).numpy()


def scene(seed=0, ground=(90, 140, 200), size=(96, 64)):
    """A picture with no symmetry."""
    random, picture = np.random.default_rng(seed), Image.new("RGB", size, ground)
    pen = ImageDraw.Draw(picture)
    for shape in (pen.ellipse, pen.rectangle, pen.ellipse):
        corner = random.random(2) * size * 0.6
        shape(
            [*corner, *(corner + np.array(size) * 0.4)],
            fill=tuple(random.integers(256, size=3).tolist()),
        )
    return picture


def picture_folder(folder, ground, count=6, first=0):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(first, first + count):
        scene([index, *ground], ground).save(folder / f"{index:02}.png")
    return folder


def cloud(label, count=60, gap=1.0, width=64, seed=0):
    """Unit rows around a common centre. Class `label` is raised in dimensions 4 label..+3."""
    rows = np.random.default_rng([seed, label]).normal(size=(count, width)) + 2
    rows[:, 4 * label : 4 * label + 4] += gap
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def views(label, scenes=20, gap=0.0, seed=0, count=4):
    """Each row of a cloud, `count` times over with some noise: [scenes x count, 128]."""
    rows = cloud(label, scenes, gap, 128, seed).repeat(count, axis=0)
    noise = np.random.default_rng([seed, label, 1]).normal(0, 0.02, rows.shape)
    return unit(rows + noise).astype(np.float32)


def clouds(classes, count=20, spread=0.6, width=64, seed=0):
    """{class: unit rows}, around means that differ in every dimension. `seed` draws the rows."""
    means = np.random.default_rng(99).normal(2, spread, (classes, 1, width))
    rows = unit(means + np.random.default_rng(seed).normal(size=(classes, count, width)))
    return {f"c{label}": own.astype(np.float32) for label, own in enumerate(rows)}


def accuracy_of(mask, classes, **options):
    """Balanced, on {class: rows}."""
    import clipsel

    found = (clipsel.compare(rows, mask=mask, **options).answers for rows in classes.values())
    return np.mean(
        [np.mean([a.nearest == c for a in own]) for c, own in zip(classes, found, strict=True)]
    )


def examples_of(classes):
    from clipsel.fit.examples import Examples

    labels = [name for name, rows in classes.items() for _ in rows]
    return Examples.of_rows("vector", np.concatenate(list(classes.values())), labels, 0)
