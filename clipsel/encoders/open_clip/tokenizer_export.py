"""Stores each family of open_clip tokenizer in the one form that Tokenizer reads."""

import json
from pathlib import Path
from typing import Any

import msgspec
import tokenizers
from open_clip.tokenizer import DEFAULT_CONTEXT_LENGTH, bytes_to_unicode
from tokenizers import Regex, pre_tokenizers
from tokenizers.models import BPE

from clipsel.encoders.card import ModelCard
from clipsel.encoders.open_clip.models import load_tokenizer, tokenizer_file
from clipsel.encoders.open_clip.tokenizer import FRAME_FILE, VOCABULARY_FILE, Frame
from clipsel.errors import UnavailableError, cause

_USUAL_PADDING = ("<pad>", "[PAD]")


def write_tokenizer(card: ModelCard, folder: Path, *, padded: bool) -> None:
    config = card.text_config
    if config.get("tokenizer_type") == "tiktoken":
        backend, frame = _from_tiktoken(card)
    elif config.get("hf_tokenizer_name"):
        backend, frame = _from_hugging_face(card)
    else:
        backend, frame = _from_clip(card)
    if not padded:
        frame = msgspec.structs.replace(frame, padding=None)
    (folder / VOCABULARY_FILE).write_text(_without_markers(backend), encoding="utf-8")
    (folder / FRAME_FILE).write_bytes(msgspec.json.encode(frame))


def _from_clip(card: ModelCard) -> tuple[Any, Frame]:
    stock = load_tokenizer(card)
    merges = sorted(stock.bpe_ranks, key=stock.bpe_ranks.get)
    # Its pattern starts with one alternative for each marker.
    words = stock.pat.pattern.split("|", len(stock.all_special_ids))[-1]
    backend = _byte_level(BPE(stock.encoder, merges, end_of_word_suffix="</w>"), f"(?i){words}")
    cleaning = _options(card).get("clean", "lower")
    ends = [stock.sot_token_id], [stock.eot_token_id]
    return backend, Frame(cleaning, stock.context_length, *ends, padding=0, by_word=True)


def _from_tiktoken(card: ModelCard) -> tuple[Any, Frame]:
    """It joins any two neighbours that make a token, the token of the lowest rank first."""
    stock, letters = load_tokenizer(card), bytes_to_unicode()
    ranks = {
        "".join(letters[byte] for byte in token): rank
        for token, rank in stock.enc._mergeable_ranks.items()
    }
    merges = [
        (token[:place], token[place:])
        for token in sorted(ranks, key=ranks.__getitem__)
        for place in range(1, len(token))
        if token[:place] in ranks and token[place:] in ranks
    ]
    # In its patterns {1,3}+ is possessive. Here it would repeat.
    words = stock.enc._pat_str.replace("}+", "}")
    backend = _byte_level(BPE(ranks, merges, ignore_merges=True), words)
    start = [stock.sot_token_id] if stock.add_bos else []
    end = [stock.eot_token_id] if stock.add_eos else []
    cleaning = _options(card).get("clean")
    return backend, Frame(cleaning, stock.context_length, start, end, stock.pad_token_id)


def _from_hugging_face(card: ModelCard) -> tuple[Any, Frame]:
    config, options = card.text_config, _options(card)
    path, is_clips = tokenizer_file(card), config.get("tokenizer_mode") == "clips"
    # Only transformers converts older vocabularies, and knows its own models' language tokens.
    if path is None or is_clips or "hf_model_name" in config:
        stock = load_tokenizer(card).tokenizer
        backend, padding = stock.backend_tokenizer, stock.pad_token_id or 0
    else:
        backend, padding = _read_tokenizer(path)
    backend.no_padding()
    backend.no_truncation()
    example = backend.encode("a")
    own = [place for place, special in enumerate(example.special_tokens_mask) if not special]
    start, end, tail = example.ids[: own[0]], example.ids[own[-1] + 1 :], []
    if is_clips:
        start, end, tail = [stock.bos_token_id], [stock.eos_token_id], [stock.cls_token_id]
    elif options.get("strip_sep_token"):
        end = [padding] * len(end)
    context = config.get("context_length", DEFAULT_CONTEXT_LENGTH)
    return backend, Frame(options.get("clean", "whitespace"), context, start, end, padding, tail)


def _read_tokenizer(path: Path) -> tuple[Any, int]:
    """The tokenizer, and the id that it pads with."""
    try:
        backend = tokenizers.Tokenizer.from_file(str(path))
        settings = path.with_name("tokenizer_config.json")
        named = json.loads(settings.read_bytes()).get("pad_token") if settings.exists() else None
    except Exception as error:  # the library raises no finer kind
        raise UnavailableError(
            f"cannot read the tokenizer in {path.parent} ({cause(error)}): get its files again"
        ) from error
    named = named["content"] if isinstance(named, dict) else named
    for token in [named] if named else _USUAL_PADDING:
        if (padding := backend.token_to_id(token)) is not None:
            return backend, padding
    raise UnavailableError(f"{settings} must name the tokenizer's pad_token")


def _options(card: ModelCard) -> Any:
    return card.text_config.get("tokenizer_kwargs") or {}


def _byte_level(model: Any, words: str) -> Any:
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return backend


def _without_markers(backend: Any) -> str:
    """A unigram model holds its markers as pieces too. With a space in it, a piece fits no text."""
    document = json.loads(backend.to_str())
    if document["model"]["type"] == "Unigram":
        pieces = document["model"]["vocab"]
        for token in document["added_tokens"]:
            if token["special"] and token["id"] < len(pieces):
                token["content"] = pieces[token["id"]][0] = f" {token['content']}"
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))
