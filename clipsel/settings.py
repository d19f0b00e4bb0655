"""Every setting with its default and its valid range, and the config file that can hold them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, get_args

import msgspec
from msgspec import Meta, Struct

from clipsel.errors import InputError, cause
from clipsel.files import read_document

DEFAULT_MODEL = "ViT-B-32/openai"
MAX_CLASSES = 200  # a mask holds a selection for every pair

Precision = Literal["auto", "fp32"]
Select = Literal["auto", "top", "conditional"]
Rule = Literal["fitted", "cosine"]
Declared = Literal["image", "text"]
Metric = Literal[
    "rdd",
    "divariance",
    "dirrelation",
    "frechet-distance",
    "frechet-divergence",
    "kl",
    "mean-kl",
    "empirical-kl",
]

_CHOICES = {"k": "a whole number or auto"} | {
    key: " or ".join(get_args(kind))
    for key, kind in {
        "precision": Precision,
        "select": Select,
        "rule": Rule,
        "modality": Declared,
        "metric": Metric,
    }.items()
}
_Count = Annotated[int, Meta(ge=1, le=2**31)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Size = Annotated[float, Meta(ge=0, le=1e30)]


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    model: str | None = None  # the mask's, the stored vectors' or DEFAULT_MODEL
    device: Annotated[str, Meta(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    precision: Precision = "auto"
    batch_size: _Count | None = None  # each engine knows its best
    ray: str | None = None

    modality: Declared | None = None
    vector_column: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    strict: bool = False

    k: _Count | Literal["auto"] = "auto"
    threshold: _Size | None = None
    select: Select = "auto"
    metric: Metric = "rdd"
    seed: Annotated[int, Meta(ge=0, le=2**62)] = 0

    rule: Rule = "fitted"
    min_probability: _Share | None = None
    label_next: Annotated[int, Meta(ge=1, le=1000)] | None = None

    min_accuracy: _Share | None = None
    min_separation: Annotated[float, Meta(ge=-2, le=2)] | None = None
    expect: str | None = None
    alpha: Annotated[float, Meta(ge=0.0001, lt=1)] = 0.01
    min_effect: _Size = 0.0

    @property
    def conditional(self) -> bool:
        """Conditional selection wins at every amount of data, so `auto` takes it where it can."""
        return self.select != "top" and self.metric == "rdd" and self.threshold is None


class Options(TypedDict, total=False):
    """The settings as keyword arguments of the Python API."""

    config: str | Path | None
    model: str | None
    device: str
    precision: Precision
    batch_size: int | None
    ray: str | None
    modality: Declared | None
    vector_column: str | None
    id_column: str | None
    label_column: str | None
    strict: bool
    k: int | Literal["auto"]
    threshold: float | None
    select: Select
    metric: Metric
    seed: int
    rule: Rule
    min_probability: float | None
    label_next: int | None
    min_accuracy: float | None
    min_separation: float | None
    expect: str | None
    alpha: float
    min_effect: float


def resolve_settings(options: Mapping[str, Any]) -> Settings:
    """Options win over the config file, and that over the defaults. None means not given."""
    # item() turns a numpy scalar into the plain number that msgspec takes.
    given = {
        key: value.item() if hasattr(value, "item") else value
        for key, value in options.items()
        if value is not None
    }
    stored = _read_config(Path(given.pop("config"))) if "config" in given else {}
    if given.keys() & {"k", "threshold"}:  # two ways to say one thing: either overrides both
        stored = {key: value for key, value in stored.items() if key not in ("k", "threshold")}
    settings = _validate(stored | given, "bad option")
    if settings.k != "auto" and settings.threshold is not None:
        raise InputError("--k and --threshold both set the mask's size: give one of them")
    if settings.select == "conditional" and not settings.conditional:
        raise InputError("--threshold and --metric rank dimensions one by one: use --select top")
    return settings


def _read_config(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(read_document(path, "config"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"config {path} is not valid TOML: {cause(error)}. Write key = value lines, "
            "with text in straight quotes ('single' ones around a Windows path)"
        ) from error
    stored = {key.replace("-", "_"): value for key, value in table.items()}
    if len(stored) < len(table):
        raise InputError(f"config {path} spells one key in two ways: keep one")
    _validate(stored, f"config {path}")
    return stored


def _validate(values: dict[str, Any], where: str) -> Settings:
    if isinstance(k := values.get("k"), str) and k.isdecimal():
        values = values | {"k": int(k)}
    for key, value in values.items():
        if key not in Settings.__struct_fields__:
            known = ", ".join(Settings.__struct_fields__).replace("_", "-")
            raise InputError(f"{where}: unknown key '{key}'. The keys are: {known}")
        try:
            msgspec.convert({key: value}, Settings, strict=False)
        except msgspec.ValidationError as error:
            reason = str(error).partition(" - at ")[0]
            if reason.startswith("Invalid enum"):
                reason = f"it must be {_CHOICES[key]}"
            raise InputError(f"{where}: {key.replace('_', '-')} = {value!r}: {reason}") from error
    return msgspec.convert(values, Settings, strict=False)
