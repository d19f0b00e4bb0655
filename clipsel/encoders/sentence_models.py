"""Finds and loads a sentence-transformers model of the BERT family, without that library.

Its settings are read strictly: one that would change the vectors is either applied or refused.
"""

import math
from pathlib import Path
from typing import Any, Literal

import msgspec
import tokenizers
import torch
from msgspec import Struct
from safetensors.torch import load_file
from torch import Tensor

from clipsel.encoders import hub
from clipsel.encoders.cache import Cache
from clipsel.encoders.encoder import ModelCard, digest_of, local_listing
from clipsel.encoders.network import Activation, Block, Linear, Network, Norm, weights_digest
from clipsel.encoders.tokenizer import Template, Tokens, markers_of
from clipsel.errors import InputError, UnavailableError
from clipsel.items import Modality, ModelId

# Each kind's names for a block's query, key, value, output, norm, up, down and second norm.
_MLP = "intermediate.dense output.dense output.LayerNorm"
_BERT = "attention.self.query attention.self.key attention.self.value attention.output.dense"
_MPNET = "attention.attn.q attention.attn.k attention.attn.v attention.attn.o"
_DISTILBERT = "attention.q_lin attention.k_lin attention.v_lin attention.out_lin"
_LAYERS = {
    **dict.fromkeys(
        ("bert", "roberta", "xlm-roberta", "camembert"),
        f"{_BERT} attention.output.LayerNorm {_MLP}",
    ),
    "mpnet": f"{_MPNET} attention.LayerNorm {_MLP}",
    "distilbert": f"{_DISTILBERT} sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
}
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "activation": "hidden_act",
}
_ACTIVATIONS: dict[str, Activation] = {"gelu": "gelu", "gelu_new": "gelu_tanh"}
_POOLINGS: dict[str, Any] = {"cls": "token", "mean": "mean", "max": "max"}
_BUCKETS, _FARTHEST = 32, 128  # of the distances between tokens, in MPNet


class _Transformer(Struct):
    """These keys of config.json shape the vectors."""

    model_type: str
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    hidden_act: Literal["gelu", "gelu_new"] = "gelu"
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = 1
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: bool = False

    @property
    def first_position(self) -> int:
        after_padding = (self.pad_token_id or 0) + 1
        return {"bert": 0, "distilbert": 0, "mpnet": 2}.get(self.model_type, after_padding)


class _Architecture(Struct):
    transformer: _Transformer
    embed_dim: int
    context: int
    lower_case: bool
    prompt: str
    pooling: str
    pools_prompt: bool


def read_card(name: str, cache: Cache) -> ModelCard:
    """Download the model if need be, and read its identity."""
    paths: list[Path] = []

    def find(*names: str, needed: bool = True) -> Any:
        if path := hub.model_file(name, *names):
            paths.append(path)
        elif needed:
            raise UnavailableError(f"it has no {names[0]}: save it with sentence-transformers")
        return path

    def refuse(what: str) -> InputError:
        return InputError(f"clipsel cannot run model {name}, which has {what}: choose another")

    modules = hub.read_config(find(hub.SENTENCE_MODULES))
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise refuse(f"the modules {', '.join(kinds)}, not only Transformer and Pooling")
    body, pooler = (f"{module['path']}/".lstrip("/") for module in modules[:2])
    config = hub.read_config(find(body + hub.TEXT_MODEL_CONFIG))
    if config["model_type"] not in _LAYERS or config.get("is_decoder") or "auto_map" in config:
        raise refuse(f"a transformer that is no plain {', '.join(_LAYERS)}")
    try:
        renamed = {_DISTILBERT_KEYS.get(key, key): value for key, value in config.items()}
        transformer = msgspec.convert(renamed, _Transformer)
    except msgspec.ValidationError as error:
        raise refuse(f"an unusual transformer ({error})") from error
    pooling = hub.read_config(find(pooler + hub.TEXT_MODEL_CONFIG))
    if (mode := _pooling_mode(pooling)) not in _POOLINGS:
        raise refuse(f"{mode} pooling")

    own, general, words = (
        hub.read_config(find(each, needed=False))
        for each in (
            body + "sentence_bert_config.json",
            "config_sentence_transformers.json",
            body + hub.TOKENIZER_SETTINGS,
        )
    )
    most = transformer.max_position_embeddings - transformer.first_position
    architecture = _Architecture(
        transformer,
        embed_dim=transformer.hidden_size,
        context=int(min(most, own.get("max_seq_length") or words.get("model_max_length", most))),
        lower_case=own.get("do_lower_case", False),
        prompt=general.get("prompts", {}).get(general.get("default_prompt_name")) or "",
        pooling=mode,
        pools_prompt=pooling.get("include_prompt", True),
    )
    tokenizer = find(body + hub.TOKENIZER)
    weights = find(body + "model.safetensors", body + "pytorch_model.bin")
    files = cache.digests_by_path(paths)
    tensors = weights_digest(_read_tensors(str(weights)))
    identity = msgspec.json.encode([architecture, tensors, files[str(tokenizer)]])
    return ModelCard(
        ModelId(name, digest_of(identity).hex()),
        msgspec.to_builtins(architecture),
        None,
        str(weights),
        files,
        local_listing(name),
        tokenizer_folder=str(tokenizer.parent),
    )


def _pooling_mode(config: dict[str, Any]) -> str:
    """Older files have a switch for each mode, such as pooling_mode_mean_tokens."""
    switched = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = config.get("pooling_mode") or [key.split("_")[2] for key in switched] or "mean"
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    return mode.removesuffix("_sqrt_len_tokens")  # that only changes a vector's length


class SentenceModel:
    """Its Network in float32 is the reference, which the tests hold against transformers."""

    causal = False

    def __init__(self, card: ModelCard) -> None:
        self._own = own = msgspec.convert(card.architecture, _Architecture)
        path = Path(card.tokenizer_folder or "", hub.TOKENIZER)
        self._backend = tokenizers.Tokenizer.from_file(str(path))
        if own.lower_case:
            steps = filter(None, (tokenizers.normalizers.Lowercase(), self._backend.normalizer))
            self._backend.normalizer = tokenizers.normalizers.Sequence(list(steps))
        start, end = markers_of(self._backend)
        self._template = Template(None, own.context, start, end, padding=None, prompt=own.prompt)
        prompt = self._backend.encode(own.prompt, add_special_tokens=False).ids
        first_pooled = len(start + prompt) if prompt and not own.pools_prompt else 0
        self._network = _read_network(card.weights, own, first_pooled)

    def to(self, target: torch.device) -> Network:
        return self._network.to(target)

    def network(self, modality: Modality) -> Network:
        return self._network

    def tokenizer(self) -> tuple[Any, Template]:
        return self._backend, self._template

    def check_tokens(self, texts: list[str], ours: Tokens) -> None:
        """There is nothing to compare: the tokenizer is the model's own file."""


def _read_tensors(path: str) -> dict[str, Tensor]:
    is_safe = path.endswith(".safetensors")
    stored = load_file(path) if is_safe else torch.load(path, "cpu", weights_only=True)
    prefix = next(key for key in stored if "word_embeddings" in key).partition("embeddings")[0]
    weights = {key: value for key, value in stored.items() if value.is_floating_point()}
    return {key.removeprefix(prefix): value.float() for key, value in weights.items()}


def _read_network(path: str, own: _Architecture, first_pooled: int) -> Network:
    config, tensors = own.transformer, _read_tensors(path)

    def linear(name: str) -> Linear:
        return Linear(tensors[f"{name}.weight"], tensors[f"{name}.bias"])

    def norm(name: str) -> Norm:
        return Norm(tensors[f"{name}.weight"], tensors[f"{name}.bias"], config.layer_norm_eps)

    # The norm that ends one layer is taken as the start of the next.
    blocks, last_norm = [], norm("embeddings.LayerNorm")
    stack = "transformer" if config.model_type == "distilbert" else "encoder"
    for index in range(config.num_hidden_layers):
        names = [f"{stack}.layer.{index}.{name}" for name in _LAYERS[config.model_type].split()]
        query, key, value, output, mlp_norm, up, down, next_norm = names
        attention = linear(query), linear(key), linear(value), config.num_attention_heads
        mlp = norm(mlp_norm), linear(up), _ACTIVATIONS[config.hidden_act], linear(down)
        blocks.append(Block(last_norm, *attention, linear(output), *mlp))
        last_norm = norm(next_norm)
    positions = tensors["embeddings.position_embeddings.weight"][config.first_position :]
    if (token_types := tensors.get("embeddings.token_type_embeddings.weight")) is not None:
        positions = positions + token_types[0]
    by_bucket = tensors.get("encoder.relative_attention_bias.weight")
    return Network(
        embedding=tensors["embeddings.word_embeddings.weight"],
        positions=positions[: own.context],
        first_norm=None,
        blocks=blocks,
        causal=False,
        pooled_token=first_pooled,
        last_norm=last_norm,
        projection=None,
        pooling=_POOLINGS[own.pooling],
        post_norm=True,
        attention_bias=None if by_bucket is None else _relative_bias(by_bucket, own.context),
    )


def _relative_bias(by_bucket: Tensor, length: int) -> Tensor:
    """Spread MPNet's biases [buckets, heads] over all pairs of tokens [1, heads, L, L].

    Each direction has half of the buckets: one for each near distance, then ever wider ones.
    """
    offsets = torch.arange(length) - torch.arange(length)[:, None]
    distances, half, near = offsets.abs(), _BUCKETS // 2, _BUCKETS // 4
    far = near + (torch.log(distances / near) / math.log(_FARTHEST / near) * near).long()
    buckets = torch.where(distances < near, distances, far.clamp_max(half - 1))
    return by_bucket[buckets + half * (offsets > 0)].permute(2, 0, 1)[None]
