"""The files that a model's text side needs beside the weights, downloaded if they are missing."""

import os
from pathlib import Path

from clipsel.encoders.card import HUB_PREFIX, ModelCard, local_folder
from clipsel.encoders.open_clip import hub
from clipsel.errors import UnavailableError

_TIKTOKEN_KEYS = ("tiktoken_bpe_path", "tiktoken_config_path")


def tokenizer_folder(card: ModelCard) -> Path | None:
    """Of a Hugging Face tokenizer."""
    if not (source := card.text_config.get("hf_tokenizer_name")):
        return None
    local = card.tokenizer_folder or local_folder(card.id.name)
    folder = Path(local or source)
    if not local and not folder.is_dir():
        folder = hub.fetch_tokenizer(source)
    # Without a vocabulary, transformers makes up a tokenizer that knows no word.
    if not any((folder / name).is_file() for name in hub.VOCABULARIES):
        raise UnavailableError(f"{folder} must hold the {hub.TOKENIZER} of {source}")
    return folder


def tiktoken_files(card: ModelCard) -> dict[str, Path]:
    """By their keys in the config, which gives them relative to the model."""
    files = {}
    for key in _TIKTOKEN_KEYS:
        if not (name := card.text_config.get(key)):
            continue
        if card.tokenizer_folder:
            files[key] = Path(card.tokenizer_folder, Path(name).name)
        elif card.id.name.startswith(HUB_PREFIX):
            files[key] = hub.fetch(card.id.name.removeprefix(HUB_PREFIX), name)
        else:
            files[key] = Path(local_folder(card.id.name) or "", name)
    return files


def tokenizer_files(card: ModelCard) -> list[Path]:
    """All that its tokenizer is read from, of whatever kind it is."""
    folder = tokenizer_folder(card)
    paths = [folder / name for name in hub.TOKENIZER_FILES] if folder else []
    return [*filter(Path.is_file, paths), *tiktoken_files(card).values()]


def text_model_config(card: ModelCard) -> Path | None:
    """The file from which transformers builds a Hugging Face text side."""
    if not (source := card.text_config.get("hf_model_name")):
        return None
    folder = card.text_model_folder or source
    if os.path.isdir(folder):
        return Path(folder, hub.TEXT_MODEL_CONFIG)
    return hub.fetch(source, hub.TEXT_MODEL_CONFIG)
