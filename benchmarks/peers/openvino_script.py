"""The peer: embed a folder of pictures with open_clip's model on OpenVINO, a stream for each core.

Usage: openvino_script.py SOURCE OUTPUT.npy BATCH MODEL FOLDER. The first run exports to FOLDER.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

sys.modules["openvino_telemetry"] = None  # OpenVINO then takes its own stub, which sends nothing
import openvino  # noqa: E402

source, output, batch, name, folder = sys.argv[1:]
graph, settings = Path(folder, "model.xml"), Path(folder, "preprocess.json")
if not graph.exists():
    import open_clip
    import torch

    architecture, tag = name.split("/")
    visual = open_clip.create_model(architecture, tag, force_quick_gelu=tag == "openai").visual
    example = torch.zeros(2, 3, *visual.preprocess_cfg["size"])
    openvino.save_model(openvino.convert_model(visual.eval(), example_input=example), graph)
    settings.write_text(json.dumps(visual.preprocess_cfg))

preprocess, batch = json.loads(settings.read_text()), int(batch)
paths = sorted(path for path in Path(source).rglob("*") if path.is_file()) or [source]
size, core = preprocess["size"], openvino.Core()
model = core.read_model(graph)
model.reshape([batch, 3, *size])
steps = openvino.preprocess.PrePostProcessor(model)
steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
steps.input().model().set_layout(openvino.Layout("NCHW"))
mean, std = ([255 * each for each in preprocess[key]] for key in ("mean", "std"))
steps.input().preprocess().convert_element_type(openvino.Type.f32).mean(mean).scale(std)
# It takes bfloat16 by itself where the CPU has it.
hint = "THROUGHPUT" if len(paths) > 1 else "LATENCY"
compiled = core.compile_model(steps.build(), "CPU", {"PERFORMANCE_HINT": hint, "CACHE_DIR": folder})
requests = openvino.AsyncInferQueue(compiled)
vectors = {}
requests.set_callback(lambda done, at: vectors.update({at: done.output_tensors[0].data.copy()}))


def pixels(path):
    picture = Image.open(path).convert("RGB")
    squash = preprocess["resize_mode"] == "squash"
    return np.asarray(picture.resize(size) if squash else ImageOps.fit(picture, size))


start = time.perf_counter()
with ThreadPoolExecutor(os.cpu_count()) as pool:
    decoded = pool.map(pixels, paths)
    for at in range(0, len(paths), batch):
        rows = [next(decoded) for _ in paths[at : at + batch]]
        requests.start_async(np.resize(rows, (batch, *size, 3)), at)
requests.wait_all()
np.save(output, np.concatenate([vectors[at] for at in sorted(vectors)])[: len(paths)])
print(time.perf_counter() - start)
