"""The peer on ONNX Runtime: stock towers as torch exports them, in fp32.

Usage: onnx_script.py FOLDER                             export the towers into FOLDER
       onnx_script.py FOLDER SOURCE OUTPUT.npy BATCH     embed
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

START, END = 49406, 49407
MEAN, STD = (
    np.float32([0.48145466, 0.4578275, 0.40821073]),
    np.float32([0.26862954, 0.26130258, 0.27577711]),
)


def export(folder):
    import open_clip
    import torch
    from clipsel.encoders.open_clip.models import locate
    from clipsel.encoders.open_clip.tokenizer_export import write_tokenizer

    from clipsel.encoders.cache import Cache

    model = open_clip.create_model("ViT-B-32-quickgelu", "openai").eval()
    tokenizer = open_clip.get_tokenizer("ViT-B-32")
    write_tokenizer(locate("ViT-B-32/openai", Cache()), folder, padded=True)
    examples = {"image": torch.zeros(2, 3, 224, 224), "text": tokenizer(["a", "b"])}
    for name, example in examples.items():
        model.forward = getattr(model, f"encode_{name}")
        batch = ({0: torch.export.Dim.DYNAMIC},)
        torch.onnx.export(
            model,
            (example,),
            folder / f"{name}.onnx",
            input_names=["x"],
            dynamic_shapes=batch,
            verbose=False,
        )


def pixels(path):
    from PIL import Image, ImageOps

    picture = ImageOps.fit(Image.open(path).convert("RGB"), (224, 224))
    return ((np.asarray(picture, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)


def embed(folder, source, output, batch):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    if source.endswith(".txt"):
        tokenizer, name = Tokenizer.from_file(str(folder / "tokenizer.json")), "text"
        lines = Path(source).read_text().lower().splitlines()
        rows = ([START, *tokenizer.encode(line).ids[:75], END] for line in lines)
        inputs = (row + [0] * (77 - len(row)) for row in rows)
    else:
        paths = sorted(path for path in Path(source).rglob("*") if path.is_file()) or [source]
        inputs, name = map(pixels, paths), "image"
    session, vectors = InferenceSession(folder / f"{name}.onnx"), []
    start = time.perf_counter()
    while rows := [row for _, row in zip(range(int(batch)), inputs, strict=False)]:
        vectors.append(session.run(None, {"x": np.array(rows)})[0])
    np.save(output, np.concatenate(vectors))
    print(time.perf_counter() - start)


(embed if sys.argv[2:] else export)(Path(sys.argv[1]), *sys.argv[2:])
