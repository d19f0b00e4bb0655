"""Files from the Hugging Face Hub. The network is used only for those that are missing."""

import json
from pathlib import Path

from huggingface_hub import constants, errors, get_session, hf_hub_download, try_to_load_from_cache

from clipsel.errors import UnavailableError, cause

TOKENIZER, TEXT_MODEL_CONFIG = "tokenizer.json", "config.json"
VOCABULARIES = (
    *(TOKENIZER, "vocab.json", "vocab.txt"),
    *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model"),
)

_SETTINGS = "tokenizer_config.json"
_COMPANIONS = (TEXT_MODEL_CONFIG, _SETTINGS, "special_tokens_map.json", "added_tokens.json")
_SLOW_FILES = (*VOCABULARIES[1:], "merges.txt")  # needed only without a tokenizer.json
TOKENIZER_FILES = (*_COMPANIONS, TOKENIZER, *_SLOW_FILES)

_CONNECT_SECONDS = 15
_NOT_FOUND = 404


def fetch(repository: str, *names: str) -> Path:
    """One of these files: any that is on disk, or else the first that the repository has."""
    for find in (_on_disk, _fetch_if_any):
        for name in names:
            if path := find(repository, name):
                return path
    raise UnavailableError(f"the repository {repository} has no {' or '.join(names)}")


def fetch_tokenizer(repository: str) -> Path:
    """The folder that holds every file which the repository's tokenizer is read from."""
    tokenizer, settings = (_on_disk(repository, name) for name in (TOKENIZER, _SETTINGS))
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
    return folders.pop() if len(folders) == 1 else fetch_tokenizer(repository)


def _on_disk(repository: str, name: str) -> Path | None:
    found = try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def _fetch_if_any(repository: str, name: str) -> Path | None:
    if try_to_load_from_cache(repository, name) is not None:  # on disk, or known not to exist
        return _on_disk(repository, name)
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        # With no network this fails at once. The client's download would retry for a minute.
        get_session().head(constants.ENDPOINT, timeout=_CONNECT_SECONDS)
    except Exception as error:  # the HTTP client's own kinds, or offline mode
        raise UnavailableError(
            f"{name} of {repository} is not on disk, and a first run needs the network to "
            f"download it ({cause(error)})"
        ) from error
    try:
        return Path(hf_hub_download(repository, name))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError as error:
        raise UnavailableError(
            f"the repository {repository} is gated: accept its terms at "
            f"{constants.ENDPOINT}/{repository}, then run `hf auth login` or set HF_TOKEN"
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
