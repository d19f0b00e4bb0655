"""A model's files, from a folder or the Hugging Face Hub. Only missing ones are downloaded."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, get_session, hf_hub_download, try_to_load_from_cache

from clipsel.encoders.encoder import HUB_PREFIX, ModelCard, local_folder
from clipsel.errors import ClipselError, UnavailableError, cause
from clipsel.files import ENCODING

OPEN_CLIP_CONFIG = "open_clip_config.json"
SENTENCE_MODULES = "modules.json"
TOKENIZER = "tokenizer.json"
TEXT_MODEL_CONFIG = "config.json"
TOKENIZER_SETTINGS = "tokenizer_config.json"
_MARKERS = "special_tokens_map.json"
_COMPANIONS = (TEXT_MODEL_CONFIG, TOKENIZER_SETTINGS, _MARKERS, "added_tokens.json")
_PIECES = ("spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
_VOCABULARIES = (TOKENIZER, "vocab.json", "vocab.txt", *_PIECES)
_SLOW_FILES = (*_VOCABULARIES[1:], "merges.txt")  # needed only without a tokenizer.json
_TIKTOKEN_KEYS = ("tiktoken_bpe_path", "tiktoken_config_path")

_CONNECT_SECONDS = 15  # enough for a slow proxy, and soon over where packets are dropped
_NOT_FOUND = 404


class _NoNetworkError(UnavailableError):
    """The hub cannot be asked for a file."""


def fetch(repository: str, *names: str) -> Path:
    """Return any of these files that is on disk, or else the first that the repository has."""
    if path := model_file(HUB_PREFIX + repository, *names):
        return path
    raise UnavailableError(f"the repository {repository} has no {' or '.join(names)}")


def model_file(model: str, *names: str) -> Path | None:
    """Return one of these files of a local-dir or hf-hub model, or None if it has none."""
    if folder := local_folder(model):
        paths = (Path(folder, name) for name in names)
        return next(filter(Path.is_file, paths), None)
    repository = model.removeprefix(HUB_PREFIX)
    for find in (_on_disk, _fetch_if_any):
        for name in names:
            if path := find(repository, name):
                return path
    return None


def optional_file(model: str, *names: str) -> Path | None:
    """Return a file that a model may lack. Without the network, what is not on disk is lacking.

    Ask for such files before the weights, so that no download is cut short of them unnoticed.
    """
    try:
        return model_file(model, *names)
    except _NoNetworkError:
        return None


@contextmanager
def as_unavailable(problem: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise UnavailableError(f"{problem}: {error}") from error
    except ClipselError:
        raise
    except Exception as error:  # the libraries that load models raise many kinds
        raise UnavailableError(
            f"{problem} ({cause(error)}): check the name and its files"
        ) from error


def read_config(path: Path | None) -> Any:
    return json.loads(path.read_text(encoding=ENCODING)) if path else {}


def tokenizer_folder(card: ModelCard) -> Path | None:
    """Return the folder of the model's Hugging Face tokenizer, if it has one."""
    source = card.text_config.get("hf_tokenizer_name")
    if not source:
        return Path(card.tokenizer_folder or "") if card.preprocess is None else None
    local = card.tokenizer_folder or local_folder(card.id.name)
    folder = Path(local or source)
    if not local and not folder.is_dir():
        folder = _fetch_tokenizer(source)
    # Without a vocabulary, transformers makes up a tokenizer that knows no word.
    if not any((folder / name).is_file() for name in _VOCABULARIES):
        raise UnavailableError(f"{folder} must hold the {TOKENIZER} of {source}")
    return folder


def tiktoken_files(card: ModelCard) -> dict[str, Path]:
    """Return tiktoken's files by their keys in the config, where they are relative to the model."""
    files = {}
    for key in _TIKTOKEN_KEYS:
        name = card.text_config.get(key)
        if not name:
            continue
        if card.tokenizer_folder:
            files[key] = Path(card.tokenizer_folder, Path(name).name)
        elif card.id.name.startswith(HUB_PREFIX):
            files[key] = fetch(card.id.name.removeprefix(HUB_PREFIX), name)
        else:
            files[key] = Path(local_folder(card.id.name) or "", name)
    return files


def tokenizer_files(card: ModelCard) -> list[Path]:
    """Return all that the model's tokenizer is read from, of whatever kind it is."""
    folder = tokenizer_folder(card)
    paths = [folder / name for name in (*_COMPANIONS, TOKENIZER, *_SLOW_FILES)] if folder else []
    return [*filter(Path.is_file, paths), *tiktoken_files(card).values()]


def text_model_config(card: ModelCard) -> Path | None:
    """Return the file from which transformers builds a Hugging Face text side."""
    source = card.text_config.get("hf_model_name")
    if not source:
        return None
    folder = card.text_model_folder or source
    if os.path.isdir(folder):
        return Path(folder, TEXT_MODEL_CONFIG)
    return fetch(source, TEXT_MODEL_CONFIG)


def _fetch_tokenizer(repository: str) -> Path:
    """Return the folder that holds every file which the repository's tokenizer is read from."""
    tokenizer = _on_disk(repository, TOKENIZER)
    settings = _on_disk(repository, TOKENIZER_SETTINGS)
    if tokenizer and settings:
        names_its_class = "tokenizer_class" in json.loads(settings.read_bytes())
        if names_its_class or _on_disk(repository, TEXT_MODEL_CONFIG):
            return tokenizer.parent
    # The vocabulary comes last, so that an interrupted download never looks complete.
    paths = [_fetch_if_any(repository, name) for name in (*_COMPANIONS, TOKENIZER)]
    if paths[-1] is None:
        paths += [_fetch_if_any(repository, name) for name in _SLOW_FILES]
    folders = {path.parent for path in paths if path}
    if not folders:
        raise UnavailableError(f"the repository {repository} has no tokenizer")
    # Two folders: the repository has a newer revision than the files that were on disk.
    return folders.pop() if len(folders) == 1 else _fetch_tokenizer(repository)


def _name_and_revision(repository: str) -> tuple[str, str | None]:
    """Split ORG/REPO@REVISION, where the revision is a branch, a tag or a commit."""
    name, _, revision = repository.partition("@")
    return name, revision or None


def _in_hub_cache(repository: str, name: str) -> object:
    """Return the file's path, a mark that it does not exist, or None if neither is known."""
    repository_id, revision = _name_and_revision(repository)
    return try_to_load_from_cache(repository_id, name, revision=revision)


def _on_disk(repository: str, name: str) -> Path | None:
    found = _in_hub_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def _fetch_if_any(repository: str, name: str) -> Path | None:
    if _in_hub_cache(repository, name) is not None:
        return _on_disk(repository, name)
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        # With no network this fails at once. The client's download would retry for a minute.
        get_session().head(constants.ENDPOINT, timeout=_CONNECT_SECONDS)
    except Exception as error:  # the HTTP client's own kinds, or offline mode
        raise _NoNetworkError(
            f"{name} of {repository} is not on disk, and a first run needs the network to "
            f"download it ({cause(error)})"
        ) from error
    repository_id, revision = _name_and_revision(repository)
    try:
        return Path(hf_hub_download(repository_id, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError as error:
        raise UnavailableError(
            f"the repository {repository_id} has no revision {revision}: "
            "give a branch, a tag or a whole commit hash"
        ) from error
    except errors.GatedRepoError as error:
        raise UnavailableError(
            f"the repository {repository} is gated: accept its terms at "
            f"{constants.ENDPOINT}/{repository_id}, then run `hf auth login` or set HF_TOKEN"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise UnavailableError(
            f"there is no public repository {repository}: check the name, or for a private one "
            "run `hf auth login` or set HF_TOKEN"
        ) from error
    except OSError as error:
        first = error.__cause__ or error  # the client blames the connection for any refusal
        if isinstance(first, errors.HfHubHTTPError) and first.response.status_code == _NOT_FOUND:
            return None  # from a mirror, which leaves out the hub's own error codes
        raise UnavailableError(f"cannot download {name} of {repository}: {cause(first)}") from error
