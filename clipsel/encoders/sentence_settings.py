"""Reads the settings of a sentence-transformers model of the BERT family, without that library.

They are read strictly: one that would change the vectors is either applied or refused.
"""

from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from clipsel.encoders import hub
from clipsel.errors import InputError, UnavailableError

POOLINGS: dict[str, Literal["token", "mean", "max"]] = {
    "cls": "token",
    "mean": "mean",
    "max": "max",
}
_KINDS = ("bert", "roberta", "xlm-roberta", "camembert", "mpnet", "distilbert")
_MODULES = (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "activation": "hidden_act",
}
# Early releases named the transformer's settings after its kind. The library tries this order.
_MODULE_FILES = [
    f"sentence_{kind}_config.json"
    for kind in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
# In that file, these hold options for transformers, or for each call of the tokenizer.
_PASSED_ON = (
    "model_args",
    "model_kwargs",
    "config_args",
    "config_kwargs",
    "tokenizer_args",
    "processor_kwargs",
    "processing_kwargs",
    "tokenizer_name_or_path",
)
# transformers sets these parts of tokenizer.json anew from tokenizer_config.json.
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


class Transformer(Struct):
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
        if self.model_type in ("bert", "distilbert"):
            return 0
        padding = 1 if self.model_type == "mpnet" else self.pad_token_id or 0
        return padding + 1


class Architecture(Struct, omit_defaults=True):
    """The model's identity is a hash of this, so a field that is at its default is left out."""

    transformer: Transformer
    embed_dim: int
    context: int
    lower_case: bool
    prompt: str
    pooling: str
    pools_prompt: bool
    tokenizer_changes: dict[str, dict[str, Any]] = {}  # by part of tokenizer.json


class ModelFiles:
    """Finds a model's files, and remembers those that it found."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.paths: list[Path] = []

    def needed(self, *names: str) -> Path:
        path = hub.model_file(self.name, *names)
        if path is None:
            raise UnavailableError(f"it has no {names[0]}: save it with sentence-transformers")
        self.paths.append(path)
        return path

    def optional_config(self, *names: str) -> Any:
        path = hub.optional_file(self.name, *names)
        if path:
            self.paths.append(path)
        return hub.read_config(path)

    def refusal(self, what: str) -> InputError:
        return InputError(f"clipsel cannot run model {self.name}, which has {what}: choose another")


def module_folders(files: ModelFiles) -> list[str]:
    """Return what the names of the transformer's files start with, and the pooling's."""
    modules = hub.read_config(files.needed(hub.SENTENCE_MODULES))
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in _MODULES:
        raise files.refusal(f"the modules {', '.join(kinds)}, not only Transformer and Pooling")
    return [f"{module['path']}/".lstrip("/") for module in modules[:2]]


def read_architecture(files: ModelFiles, body: str, pooler: str) -> Architecture:
    transformer = _read_transformer(files, body)
    pooling = hub.read_config(files.needed(pooler + hub.TEXT_MODEL_CONFIG))
    mode = _pooling_mode(pooling)
    if mode not in POOLINGS:
        raise files.refusal(f"{mode} pooling")

    module = files.optional_config(*(body + name for name in _MODULE_FILES))
    for key in _PASSED_ON:
        if module.get(key):
            raise files.refusal(f"the setting {key}")
    general = files.optional_config("config_sentence_transformers.json")
    words = files.optional_config(body + hub.TOKENIZER_SETTINGS)
    tokenizer = hub.read_config(files.needed(body + hub.TOKENIZER))

    positions = transformer.max_position_embeddings - transformer.first_position
    context = module.get("max_seq_length") or words.get("model_max_length", positions)
    width = general.get("truncate_dim") or transformer.hidden_size
    prompts = general.get("prompts", {})
    return Architecture(
        transformer,
        embed_dim=min(width, transformer.hidden_size),
        context=int(min(positions, context)),
        lower_case=module.get("do_lower_case", False),
        prompt=prompts.get(general.get("default_prompt_name")) or "",
        pooling=mode,
        pools_prompt=pooling.get("include_prompt", True),
        tokenizer_changes=_tokenizer_changes(files, tokenizer, words),
    )


def _read_transformer(files: ModelFiles, body: str) -> Transformer:
    config = hub.read_config(files.needed(body + hub.TEXT_MODEL_CONFIG))
    if config["model_type"] not in _KINDS or config.get("is_decoder") or "auto_map" in config:
        raise files.refusal(f"a transformer that is no plain {', '.join(_KINDS)}")
    renamed = {_DISTILBERT_KEYS.get(key, key): value for key, value in config.items()}
    try:
        return msgspec.convert(renamed, Transformer)
    except msgspec.ValidationError as error:
        raise files.refusal(f"an unusual transformer ({error})") from error


def _pooling_mode(config: dict[str, Any]) -> str:
    """Older files have a switch for each mode, such as pooling_mode_mean_tokens."""
    switched = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = config.get("pooling_mode") or [key.split("_")[2] for key in switched] or "mean"
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    return mode.removesuffix("_sqrt_len_tokens")  # that only changes a vector's length


def _tokenizer_changes(
    files: ModelFiles, tokenizer: dict[str, Any], words: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Find where tokenizer_config.json (`words`) overrules tokenizer.json."""
    if words.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend"):
        return {}  # these classes take the file as it stands
    normalizer = tokenizer.get("normalizer") or {}
    splitter = tokenizer.get("pre_tokenizer") or {}
    changes: dict[str, dict[str, Any]] = {}
    if normalizer.get("type") == "BertNormalizer":
        for key, field in _NORMALIZER_KEYS.items():
            if key in words and words[key] != normalizer[field]:
                changes.setdefault("normalizer", {})[field] = words[key]
    prefix_space = words.get("add_prefix_space")
    if splitter.get("type") == "ByteLevel":
        if prefix_space not in (None, splitter["add_prefix_space"]):
            changes["pre_tokenizer"] = {"add_prefix_space": prefix_space}
    elif prefix_space is False:
        for step in splitter.get("pretokenizers", [splitter]):
            if step.get("type") == "Metaspace" and step.get("prepend_scheme") != "never":
                raise files.refusal("an add_prefix_space that its tokenizer.json contradicts")
    return changes
