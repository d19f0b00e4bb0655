"""The JSON documents."""

import re
from typing import Any

import msgspec

from clipsel.results import Comparison, Score

_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")  # JSON allows these raw; terminals act on them


def encode(value: Any) -> bytes:
    return _C1_CONTROL.sub(lambda found: b"\\u%04x" % found[1][0], msgspec.json.encode(value))


def document(kind: str, result: Any, *without: str) -> bytes:
    """Encode a struct or dictionary under its format's name."""
    fields = result if isinstance(result, dict) else msgspec.structs.asdict(result)
    shown = {name: value for name, value in fields.items() if name not in without}
    return encode({"format": f"clipsel.{kind}/1"} | shown) + b"\n"


def score_document(result: Score) -> bytes:
    named = {"mask": result.mask_path, "model": result.mask.model}
    return document("score", named | vars(result) | named, "mask_path")


def comparison_frame(result: Comparison) -> tuple[bytes, bytes]:
    """Give what stands before and after the answers, which are written as they come."""
    fields = vars(result) | {"unanswered": len(result.unanswered)}
    return document("compare", fields, "answers")[:-2] + b',"answers":[', b"]}\n"
