"""The peer: embed a folder of pictures or a file of lines with stock open_clip.

Usage: open_clip_script.py SOURCE OUTPUT.npy BATCH WORKERS [MODEL] [DEVICE] [PRECISION]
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
name, device, precision = rest + ["ViT-B-32/openai", "cpu", "fp32"][len(rest) :]
architecture, tag = (name, None) if ":" in name else name.split("/")
model, _, preprocess = open_clip.create_model_and_transforms(
    architecture, tag, device=device, precision=precision, force_quick_gelu=tag == "openai"
)
model.eval()

if source.endswith(".txt"):
    inputs = [line for line in Path(source).read_text().splitlines() if line.strip()]
    prepare, tower = open_clip.get_tokenizer(architecture), model.encode_text
else:
    inputs = sorted(path for path in Path(source).rglob("*") if path.is_file()) or [source]
    tower, dtype = model.encode_image, open_clip.get_input_dtype(precision) or torch.float32

    def prepare(paths):
        return torch.stack([preprocess(Image.open(path)).to(dtype) for path in paths])


start = time.perf_counter()
with torch.inference_mode():
    loader = DataLoader(
        inputs, int(batch), num_workers=int(workers), collate_fn=prepare, pin_memory=device != "cpu"
    )
    vectors = [tower(each.to(device, non_blocking=True), normalize=True) for each in loader]
    np.save(output, torch.cat(vectors).float().cpu())
print(time.perf_counter() - start)
