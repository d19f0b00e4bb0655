"""Find the CLIP dimensions that answer your question, with held-out figures."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clipsel.api.caching import cache_clear, cache_info
    from clipsel.api.comparing import compare
    from clipsel.api.drifting import drift
    from clipsel.api.exporting import apply, embed
    from clipsel.api.scoring import score
    from clipsel.errors import ClipselError, InputError, UnavailableError
    from clipsel.mask import Mask

__version__ = "0.1.0"
__all__ = [
    "ClipselError",
    "InputError",
    "Mask",
    "UnavailableError",
    "apply",
    "cache_clear",
    "cache_info",
    "compare",
    "drift",
    "embed",
    "score",
]

_HOMES = {
    "api.caching": ("cache_clear", "cache_info"),
    "api.comparing": ("compare",),
    "api.drifting": ("drift",),
    "api.exporting": ("apply", "embed"),
    "api.scoring": ("score",),
    "errors": ("ClipselError", "InputError", "UnavailableError"),
    "mask": ("Mask",),
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so each command pays only for its own imports."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"clipsel.{module}"), name)
    raise AttributeError(f"module 'clipsel' has no attribute '{name}'")
