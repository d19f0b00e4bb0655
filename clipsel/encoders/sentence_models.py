"""Finds and loads a sentence-transformers model of the BERT family, without that library."""

import math
from pathlib import Path
from typing import Any

import msgspec
import tokenizers
import torch
from safetensors.torch import load_file
from torch import Tensor

from clipsel.encoders import hub
from clipsel.encoders.cache import Cache
from clipsel.encoders.encoder import SENTENCE_READER, ModelCard, digest_of, local_listing
from clipsel.encoders.network import Activation, Block, Linear, Network, Norm, weights_digest
from clipsel.encoders.sentence_settings import (
    POOLINGS,
    Architecture,
    ModelFiles,
    module_folders,
    read_architecture,
)
from clipsel.encoders.tokenizer import Template, Tokens, markers_of
from clipsel.items import Modality, ModelId

# Each kind's names for the parts of a layer.
_BERT_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "output": "attention.output.dense",
    "mlp_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "last_norm": "output.LayerNorm",
}
_MPNET_NAMES = _BERT_NAMES | {
    "query": "attention.attn.q",
    "key": "attention.attn.k",
    "value": "attention.attn.v",
    "output": "attention.attn.o",
    "mlp_norm": "attention.LayerNorm",
}
_DISTILBERT_NAMES = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "output": "attention.out_lin",
    "mlp_norm": "sa_layer_norm",
    "up": "ffn.lin1",
    "down": "ffn.lin2",
    "last_norm": "output_layer_norm",
}
_NAMES = {"mpnet": _MPNET_NAMES, "distilbert": _DISTILBERT_NAMES}  # the other kinds have BERT's
_ACTIVATIONS: dict[str, Activation] = {"gelu": "gelu", "gelu_new": "gelu_tanh"}
_BUCKETS = 32  # of the distances between tokens: fixed in MPNet's code
_FARTHEST = 128  # the distance from which all share MPNet's last bucket


def read_card(name: str, cache: Cache) -> ModelCard:
    """Download the model if need be, and read its identity."""
    files = ModelFiles(name)
    body, pooler = module_folders(files)
    architecture = read_architecture(files, body, pooler)
    tokenizer = files.needed(body + hub.TOKENIZER)
    weights = files.needed(body + "model.safetensors", body + "pytorch_model.bin")
    digests = cache.digests_by_path(files.paths)
    tensors = weights_digest(_read_tensors(str(weights)))
    identity = msgspec.json.encode([architecture, tensors, digests[str(tokenizer)]])
    return ModelCard(
        id=ModelId(name, digest_of(identity).hex()),
        architecture=msgspec.to_builtins(architecture),
        preprocess=None,
        weights=str(weights),
        files=digests,
        listing=local_listing(name),
        tokenizer_folder=str(tokenizer.parent),
        reader=SENTENCE_READER,
    )


class SentenceModel:
    """Its Network in float32 is the reference, which the tests hold against transformers."""

    causal = False

    def __init__(self, card: ModelCard) -> None:
        architecture = msgspec.convert(card.architecture, Architecture)
        self._backend = _read_tokenizer(Path(card.tokenizer_folder or ""), architecture)
        start, end = markers_of(self._backend)
        self._template = Template(
            cleaning=None,
            context=architecture.context,
            start=start,
            end=end,
            padding=None,
            prompt=architecture.prompt,
        )
        prompt = self._backend.encode(architecture.prompt, add_special_tokens=False).ids
        first_pooled = len(start + prompt) if prompt and not architecture.pools_prompt else 0
        self._network = _read_network(card.weights, architecture, first_pooled)

    def to(self, target: torch.device) -> Network:
        return self._network.to(target)

    def network(self, modality: Modality) -> Network:
        return self._network

    def tokenizer(self) -> tuple[Any, Template]:
        return self._backend, self._template

    def check_tokens(self, texts: list[str], ours: Tokens) -> None:
        """There is nothing to compare: the tokenizer is the model's own file."""


def _read_tokenizer(folder: Path, architecture: Architecture) -> Any:
    backend = tokenizers.Tokenizer.from_file(str(folder / hub.TOKENIZER))
    for part, changes in architecture.tokenizer_changes.items():
        for field, value in changes.items():
            setattr(getattr(backend, part), field, value)
    if architecture.lower_case:
        steps: list[Any] = [tokenizers.normalizers.Lowercase()]
        if backend.normalizer:
            steps.append(backend.normalizer)
        backend.normalizer = tokenizers.normalizers.Sequence(steps)
    return backend


def _read_tensors(path: str) -> dict[str, Tensor]:
    if path.endswith(".safetensors"):
        stored = load_file(path)
    else:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    table_name = next(key for key in stored if "word_embeddings" in key)
    prefix = table_name.partition("embeddings")[0]  # such as "bert."
    tensors = {}
    for key, tensor in stored.items():
        if tensor.is_floating_point():
            # The first BERT's names, which transformers still writes.
            name = key.replace("LayerNorm.gamma", "LayerNorm.weight")
            name = name.replace("LayerNorm.beta", "LayerNorm.bias")
            tensors[name.removeprefix(prefix)] = tensor.float()
    return tensors


def _read_network(path: str, architecture: Architecture, first_pooled: int) -> Network:
    config = architecture.transformer
    tensors = _read_tensors(path)

    def linear(name: str) -> Linear:
        return Linear(tensors[f"{name}.weight"], tensors[f"{name}.bias"])

    def norm(name: str) -> Norm:
        return Norm(tensors[f"{name}.weight"], tensors[f"{name}.bias"], config.layer_norm_eps)

    stack = "transformer" if config.model_type == "distilbert" else "encoder"
    own_names = _NAMES.get(config.model_type, _BERT_NAMES)
    blocks = []
    # The norm that ends one layer is taken as the start of the next.
    last_norm = norm("embeddings.LayerNorm")
    for index in range(config.num_hidden_layers):
        names = {part: f"{stack}.layer.{index}.{name}" for part, name in own_names.items()}
        block = Block(
            attention_norm=last_norm,
            query=linear(names["query"]),
            key=linear(names["key"]),
            value=linear(names["value"]),
            heads=config.num_attention_heads,
            output=linear(names["output"]),
            mlp_norm=norm(names["mlp_norm"]),
            up=linear(names["up"]),
            activation=_ACTIVATIONS[config.hidden_act],
            down=linear(names["down"]),
        )
        blocks.append(block)
        last_norm = norm(names["last_norm"])

    positions = tensors["embeddings.position_embeddings.weight"][config.first_position :]
    token_types = tensors.get("embeddings.token_type_embeddings.weight")
    if token_types is not None:
        positions = positions + token_types[0]
    by_bucket = tensors.get("encoder.relative_attention_bias.weight")
    attention_bias = None if by_bucket is None else _relative_bias(by_bucket, architecture.context)
    return Network(
        embedding=tensors["embeddings.word_embeddings.weight"],
        positions=positions[: architecture.context],
        first_norm=None,
        blocks=blocks,
        causal=False,
        pooled_token=first_pooled,
        last_norm=last_norm,
        projection=_truncation(config.hidden_size, architecture.embed_dim),
        pooling=POOLINGS[architecture.pooling],
        post_norm=True,
        attention_bias=attention_bias,
    )


def _truncation(width: int, kept: int) -> Linear | None:
    """Return the layer that keeps a vector's first dimensions, unless all are kept."""
    return None if kept == width else Linear(torch.eye(kept, width), torch.zeros(kept))


def _relative_bias(by_bucket: Tensor, length: int) -> Tensor:
    """Spread MPNet's biases [buckets, heads] over all pairs of tokens [1, heads, L, L].

    Each direction has half of the buckets: one for each near distance, then ever wider ones.
    """
    offsets = torch.arange(length) - torch.arange(length)[:, None]
    distances = offsets.abs()
    half = _BUCKETS // 2
    near = _BUCKETS // 4
    far = near + (torch.log(distances / near) / math.log(_FARTHEST / near) * near).long()
    buckets = torch.where(distances < near, distances, far.clamp_max(half - 1))
    return by_bucket[buckets + half * (offsets > 0)].permute(2, 0, 1)[None]
