"""The peer: embed a file of lines with sentence-transformers.

Usage: sentence_script.py SOURCE OUTPUT.npy BATCH MODEL DTYPE
"""

import sys
import time
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

source, output, batch, name, dtype = sys.argv[1:]
model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": dtype})
texts = Path(source).read_text(encoding="utf-8").splitlines()
start = time.perf_counter()
np.save(output, model.encode(texts, batch_size=int(batch), normalize_embeddings=True))
print(time.perf_counter() - start)
