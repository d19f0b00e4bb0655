"""Find the CLIP dimensions that answer your question, with held-out figures."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clipsel.api.commands.compare import compare as compare
    from clipsel.api.commands.drift import drift as drift
    from clipsel.api.commands.evaluate import evaluate as evaluate
    from clipsel.api.commands.explain import explain as explain
    from clipsel.api.commands.export import apply as apply
    from clipsel.api.commands.export import embed as embed
    from clipsel.api.commands.find import find as find
    from clipsel.api.commands.score import score as score
    from clipsel.api.commands.sort import sort as sort
    from clipsel.api.masks import Classifier as Classifier
    from clipsel.api.masks import load as load
    from clipsel.api.space import cache_clear as cache_clear
    from clipsel.api.space import cache_info as cache_info
    from clipsel.errors import ClipselError as ClipselError
    from clipsel.errors import InputError as InputError
    from clipsel.errors import UnavailableError as UnavailableError
    from clipsel.mask import Mask as Mask

__version__ = "0.4.0"

_HOMES = {
    "score": "api.commands.score",
    "compare": "api.commands.compare",
    "find": "api.commands.find",
    "sort": "api.commands.sort",
    "evaluate": "api.commands.evaluate",
    "explain": "api.commands.explain",
    "load": "api.masks",
    "drift": "api.commands.drift",
    "embed": "api.commands.export",
    "apply": "api.commands.export",
    "cache_info": "api.space",
    "cache_clear": "api.space",
    "Classifier": "api.masks",
    "Mask": "mask",
    "ClipselError": "errors",
    "InputError": "errors",
    "UnavailableError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Names load on first use, so each command pays only for its own imports."""
    if name not in _HOMES:
        raise AttributeError(f"module 'clipsel' has no attribute '{name}'")
    return getattr(import_module(f"clipsel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
