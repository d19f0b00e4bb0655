"""The peer: embed a folder of pictures or a file of lines with stock open_clip.

Usage: open_clip_script.py SOURCE OUTPUT.npy BATCH WORKERS [MODEL] [DEVICE]
"""

import sys
import time
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from torch.utils.data import DataLoader

source, output, batch, workers, *rest = sys.argv[1:]
name, device = rest + ["ViT-B-32-quickgelu/openai", "cpu"][len(rest) :]
architecture, tag = name.split("/")
model, _, preprocess = open_clip.create_model_and_transforms(architecture, tag, device=device)
model.eval()

if source.endswith(".txt"):
    inputs = [line for line in Path(source).read_text().splitlines() if line.strip()]
    prepare, tower = open_clip.get_tokenizer(architecture), model.encode_text
else:
    inputs = sorted(path for path in Path(source).rglob("*") if path.is_file()) or [source]
    tower = model.encode_image

    def prepare(paths):
        return torch.stack([preprocess(Image.open(path)) for path in paths])


start = time.perf_counter()
with torch.inference_mode():
    loader = DataLoader(inputs, int(batch), num_workers=int(workers), collate_fn=prepare)
    np.save(output, torch.cat([tower(each.to(device), normalize=True).cpu() for each in loader]))
print(time.perf_counter() - start)
