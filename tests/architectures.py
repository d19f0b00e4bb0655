"""Tiny models of each kind that the engines read, and their agreement with open_clip."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

import clipsel
from clipsel.encoders.runtimes import FASTEST_FIRST, openvino_target
from tests.helpers import TINY, save_model, stock_vectors

INT8 = {("onnx", True), ("openvino" if openvino_target() else "onnx", True)}  # texts, pictures
TEXTS = ["a cat", "Isn't it  3.5 km?", "naïve &amp; 東京 🌃", "word " * 22]
TIMM = {
    "image_size": 32,
    "timm_model_name": "vit_base_patch16_siglip_224",
    "timm_model_kwargs": {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2},
}
NOT_CAUSAL = TINY["text_cfg"] | {"no_causal_mask": True, "pool_type": "last", "proj_bias": True}
VARIANTS = {  # each has a fast engine for both sides
    "plain": {},
    "quick gelu": {"quick_gelu": True},
    "layer scale": {"vision_cfg": TINY["vision_cfg"] | {"ls_init_value": 0.5, "no_ln_pre": True}},
    "norms without bias": {
        side: TINY[side] | {"norm_kwargs": {"bias": False}} for side in ("vision_cfg", "text_cfg")
    },
    "siglip": {
        "vision_cfg": TIMM | {"timm_pool": "map", "timm_proj": "none"},
        "text_cfg": NOT_CAUSAL | {"act_kwargs": {"approximate": "tanh"}},
    },
    "timm with a class token": {
        "vision_cfg": TIMM | {"timm_model_name": "vit_base_patch16_clip_224", "timm_pool": "token"},
        "text_cfg": NOT_CAUSAL | {"pool_type": "first"},
    },
}
OTHERS = {
    "resnet": {
        "vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8},
        "text_cfg": TINY["text_cfg"] | {"no_causal_mask": True},
    },
    "exported wrongly": {  # the norms of queries and keys are not read
        side: TINY[side] | {"qk_norm": True} for side in ("vision_cfg", "text_cfg")
    },
}


def variant_model(variant):
    """Biases and norms start at zero and one, where leaving them out would not show."""
    name = save_model(Path("m"), config=TINY | (VARIANTS | OTHERS)[variant], mean=[0.2, 0.5, 0.6])
    weights = load_file("m/open_clip_model.safetensors")
    for key, tensor in weights.items():
        if tensor.ndim == 1 or "cls_token" in key:
            weights[key] = tensor + 0.1 * torch.randn_like(tensor)
        elif "trunk" in key:  # timm starts so small that attention would be an average
            weights[key] = 5 * tensor
    save_file(weights, "m/open_clip_model.safetensors")
    return name


def as_for_a_gpu(monkeypatch):
    """Have the CPU try the engines of a GPU."""
    monkeypatch.setattr("clipsel.encoders.runtimes.openvino_target", lambda: None)
    monkeypatch.setitem(FASTEST_FIRST, "cpu", FASTEST_FIRST["cuda"])


def cosines(model, folder, **options):
    Path("t.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    found = clipsel.embed(folder, "t.txt", model=model, **options)
    assert found.truncated == []
    expected = [stock_vectors(model, sorted(folder.iterdir())), stock_vectors(model, texts=TEXTS)]
    return (found.batch.vectors * np.concatenate(expected)).sum(1)


def engines():
    """The set of (runtime, lossy) that were chosen."""
    found = [json.loads(p.read_text())["engine"] for p in Path(".cache").rglob("manifest.json")]
    return {(engine["runtime"], engine["lossy"]) for engine in found}
