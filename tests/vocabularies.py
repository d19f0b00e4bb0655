"""Tiny vocabularies of each kind of tokenizer."""

import base64
import json

import tokenizers
from tokenizers import models as kinds
from tokenizers import pre_tokenizers, processors, trainers

from tests.helpers import SAMPLES

MARKERS = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
MARKERS |= {"cls_token": "<cls>", "sep_token": "</s>"}


def save_vocabulary(kind, folder):
    if kind == "tiktoken":
        tokens = [bytes([byte]) for byte in range(256)] + [b"12", b"at", b" c", b" cat", b"34"]
        lines = (f"{base64.b64encode(token).decode()} {rank}" for rank, token in enumerate(tokens))
        (folder / "ranks.tiktoken").write_text("\n".join(lines))
        pattern = r" ?\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++|\s+(?!\S)|\s"
        config = {"pat_str": pattern, "special_tokens": {"<|endoftext|>": len(tokens)}}
        (folder / "ranks.json").write_text(json.dumps(config))
        return
    model, splitter, trainer = {
        "unigram": (kinds.Unigram(), pre_tokenizers.Metaspace(), trainers.UnigramTrainer),
        "bpe": (kinds.BPE(), pre_tokenizers.ByteLevel(), trainers.BpeTrainer),
        "wordpiece": (
            kinds.WordPiece(unk_token="<unk>"),
            pre_tokenizers.BertPreTokenizer(),
            trainers.WordPieceTrainer,
        ),
    }[kind]
    options = {"unk_token": "<unk>"} if kind == "unigram" else {}
    backend = tokenizers.Tokenizer(model)
    markers = list(dict.fromkeys(MARKERS.values()))
    backend.pre_tokenizer = splitter
    lines = [*(SAMPLES / "sentences/kitten.txt").read_text().splitlines(), "< / > _ |"]
    backend.train_from_iterator(lines, trainer(special_tokens=markers, **options))
    ends = [(marker, markers.index(marker)) for marker in ("<s>", "</s>")]
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    backend.save(str(folder / "tokenizer.json"))
    config = MARKERS | {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
