"""A prepared tower on ONNX Runtime. It starts without torch or open_clip."""

import html
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

GRAPH_FILE = "graph.onnx"
_TOKENIZER_FILE = "tokenizer.json"


class OnnxTower:
    batch_size = 8

    def __init__(self, folder: Path, *, lossy: bool) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one batch on each core beats all cores on one batch
        options.log_severity_level = 3
        self.lossy, self._folder = lossy, folder
        self._session = onnxruntime.InferenceSession(
            folder / GRAPH_FILE, options, providers=["CPUExecutionProvider"]
        )

    def tokenize(self, text: str) -> tuple[NDArray[np.int64], bool]:
        import ftfy

        # The cleaning that CLIP was trained with.
        text = " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split()).lower()
        encoding = self._tokenizer.encode(text)
        ids = np.array(encoding.ids, np.int64)
        return ids[: ids.argmax() + 1], bool(encoding.overflowing)

    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(self._session.run(None, {"input": inputs})[0])

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_str((self._folder / _TOKENIZER_FILE).read_text(encoding="utf-8"))


def write_tokenizer(source: Any, folder: Path) -> None:
    """Store open_clip's SimpleTokenizer in a form that loads without open_clip."""
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors

    merges = sorted(source.bpe_ranks, key=source.bpe_ranks.get)
    tokenizer = Tokenizer(models.BPE(source.encoder, merges, end_of_word_suffix="</w>"))
    words = pre_tokenizers.Split(Regex(f"(?i){source.pat.pattern}"), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    ends = [(source.decoder[token], token) for token in (source.sot_token_id, source.eot_token_id)]
    tokenizer.add_special_tokens([name for name, _ in ends])
    template = [ends[0][0], "$A", ends[1][0]]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=ends)
    tokenizer.enable_truncation(source.context_length)
    (folder / _TOKENIZER_FILE).write_text(tokenizer.to_str(), encoding="utf-8")
