"""Every setting, declared once with its range, default and help; and the config file."""

import inspect
import re
import textwrap
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, TypeVar, get_args, get_type_hints

import msgspec
from msgspec import Meta, Struct

from clipsel.errors import InputError, cause
from clipsel.files import StrPath, read_document

Function = TypeVar("Function", bound=Callable[..., Any])

DEFAULT_MODEL = "ViT-B-32/openai"
MAX_CLASSES = 2000  # the figures keep tables of classes by classes
LEAST_EXAMPLES = 4  # two to fit on, and two held out for a within-class cosine

Precision = Literal["auto", "fp32"]
Select = Literal["auto", "top", "conditional"]
Rule = Literal["fitted", "cosine"]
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

_Count = Annotated[int, Meta(ge=1, le=2**31)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Size = Annotated[float, Meta(ge=0, le=1e30)]
_Words = list[str] | None


class Settings(Struct, frozen=True):
    """After each type stands the setting's help, and then any name for its value in --help."""

    config: Annotated[str | None, "A TOML file of settings. Flags win over it.", "FILE"] = None
    model: Annotated[
        str | None,
        "fast, accurate, text, an open_clip ARCH/TAG, hf-hub:ORG/REPO or local-dir:PATH. "
        f"Without it: the mask's, the stored vectors' or fast, which is {DEFAULT_MODEL}.",
    ] = None
    device: Annotated[str, "auto, cpu, cuda or cuda:N."] = "auto"
    precision: Annotated[Precision, "auto: a fast engine near the model. fp32: exact."] = "auto"
    batch_size: Annotated[_Count | None, "Items in one call to the model, if not its best."] = None
    ray: Annotated[str | None, "Embed on the Ray cluster at this address.", "ADDRESS"] = None

    modality: Annotated[
        Literal["image", "text"] | None,
        "What bare vectors stand for; for find, apply and drift, also which items to use.",
    ] = None
    vector_column: Annotated[str | None, "The vectors' column in Parquet or .npz."] = None
    text_column: Annotated[str | None, "The column of texts, by name or number from 1."] = None
    path_column: Annotated[str | None, "The column of picture paths or bytes."] = None
    id_column: Annotated[str | None, "The column of the items' names."] = None
    label_column: Annotated[str | None, "The column of labels, by name or number from 1."] = None
    tags: Annotated[
        str | None, "A label holds several tags, parted by SEP. '' if it never does.", "SEP"
    ] = None
    group_column: Annotated[str | None, "The column that marks related items."] = None
    label_from_name: Annotated[
        str | None, "A file's label is the first group of this match on its stem.", "REGEX"
    ] = None
    group_from_name: Annotated[
        str | None, "The same, to mark related files, such as frames of one video.", "REGEX"
    ] = None
    encoding: Annotated[str | None, "The encoding of tables and texts, if not UTF-8."] = None
    include: Annotated[_Words, "Read only a folder's files that match, as '*.jpg'.", "GLOB"] = None
    max_per_class: Annotated[_Count | None, "Use a seeded sample of N items of each class."] = None
    strict: Annotated[bool, "Make a skipped file an error."] = False
    seed: Annotated[int, Meta(ge=0, le=2**62), "Fixes the folds, samples and shuffles."] = 0

    k: Annotated[
        _Count | Literal["auto"],
        "How many dimensions to keep, or auto to choose by cross-validation.",
        "N|auto",
    ] = "auto"
    threshold: Annotated[_Size | None, "Keep the dimensions that score at least X."] = None
    select: Annotated[
        Select, "top: each dimension by its own score. conditional: by what it adds to those kept."
    ] = "auto"
    metric: Annotated[
        Metric,
        f"Rank dimensions by {', '.join(get_args(Metric))}. Any but rdd implies --select top.",
        "NAME",
    ] = "rdd"
    shared: Annotated[
        bool | None,
        "One mask for all classes, as by default, or one for each pair of them.",
        "--shared/--per-pair",
    ] = None
    label_file: Annotated[str | None, "Label words, with one [CLASS=]WORDS a line.", "FILE"] = None
    label_names: Annotated[bool, "Take each class's name as its label words."] = False

    layers: Annotated[
        _Count | Literal["auto", "none", "all"] | None,
        "Answer pictures from the model's first N inner layers, or from all. auto keeps them only "
        "where they clearly win. none ignores those of a mask.",
        "auto|none|all|N",
    ] = None

    rule: Annotated[Rule, "Answer by the mask's weights, or by the nearest class mean."] = "fitted"
    force_choice: Annotated[bool, "Never answer 'unrelated', and take classes as even."] = False
    shares: Annotated[
        _Words,
        "How common the classes are, if not even or as the mask says. auto estimates that from "
        "the batch. score keeps the others in the mask.",
        "auto|even|examples|CLASS=X",
    ] = None
    min_probability: Annotated[_Share | None, "Answer 'undecided' below this probability."] = None
    label_next: Annotated[
        Annotated[int, Meta(ge=1, le=1000)] | None, "Name N items whose labels would teach most."
    ] = None

    min_accuracy: Annotated[_Share | None, "The least mean accuracy of the classes, 0 to 1."] = None
    min_separation: Annotated[
        Annotated[float, Meta(ge=-2, le=2)] | None, "The least separation under the mask."
    ] = None
    min_precision: Annotated[
        _Words,
        "The least share of a class's answers that is right. score moves each tag's cut to it.",
        "[CLASS=]X",
    ] = None
    min_recall: Annotated[_Words, "The least share of a class that is found.", "[CLASS=]X"] = None
    max_drop: Annotated[
        _Share | None, "How far accuracy and mean F1 may lie under the baseline's."
    ] = None
    expect: Annotated[str | None, "The class of every answer, or unrelated.", "CLASS"] = None
    alpha: Annotated[float, Meta(ge=0.0001, lt=1), "The false-alarm rate."] = 0.01
    min_effect: Annotated[_Size, "Ignore a change whose effect is smaller."] = 0.0

    @property
    def conditional(self) -> bool:
        """Conditional selection wins at every amount of data, so `auto` takes it where it can."""
        return self.select != "top" and self.metric == "rdd" and self.threshold is None

    @property
    def demands_layers(self) -> bool:
        """Whether --layers names a depth, which is then refused where it cannot be had."""
        return self.layers not in (None, "auto", "none")


KINDS = get_type_hints(Settings)  # less their ranges
HELP = {
    name: [each for each in declared.__metadata__ if isinstance(each, str)]
    for name, declared in Settings.__annotations__.items()
}


# The settings that each Python function takes as keywords, so that an editor can check a call.
class _ModelOptions(TypedDict, total=False):
    config: StrPath | None
    model: str | None
    device: str
    precision: Precision
    batch_size: int | None


class ApplyOptions(TypedDict, total=False):
    config: StrPath | None
    modality: Literal["image", "text"] | None
    vector_column: str | None
    id_column: str | None
    label_column: str | int | None
    strict: bool


class ReadingOptions(_ModelOptions, ApplyOptions, total=False):
    text_column: str | int | None
    path_column: str | int | None
    tags: str | None
    group_column: str | int | None
    label_from_name: str | None
    group_from_name: str | None
    encoding: str | None
    include: Sequence[str] | str | None
    max_per_class: int | None
    seed: int


class SelectorOptions(TypedDict, total=False):
    k: int | Literal["auto"]
    threshold: float | None
    select: Select
    metric: Metric
    seed: int


class FitOptions(SelectorOptions, total=False):
    shared: bool | None
    label_file: StrPath | None
    label_names: bool
    layers: int | Literal["auto", "none", "all"]


class _AnswerOptions(TypedDict, total=False):
    force_choice: bool
    shares: Mapping[str, float] | Sequence[str] | str | None
    min_probability: float | None
    rule: Rule
    layers: int | Literal["auto", "none", "all"]


class EmbedOptions(ReadingOptions, total=False):
    ray: str | None


class ScoreOptions(FitOptions, EmbedOptions, total=False):
    rule: Rule
    shares: Mapping[str, float] | Sequence[str] | str | None
    min_accuracy: float | None
    min_separation: float | None
    min_precision: Mapping[str, float] | Sequence[str] | str | float | None


class CompareOptions(_AnswerOptions, FitOptions, ReadingOptions, total=False):
    expect: str | None
    label_next: int | None


class EvaluateOptions(_AnswerOptions, ReadingOptions, total=False):
    min_accuracy: float | None
    min_precision: Mapping[str, float] | Sequence[str] | str | float | None
    min_recall: Mapping[str, float] | Sequence[str] | str | float | None
    max_drop: float | None


class LoadOptions(_AnswerOptions, _ModelOptions, total=False):
    modality: Literal["image", "text"] | None


class FindOptions(ReadingOptions, total=False):
    k: int | Literal["auto"]


class DriftOptions(ReadingOptions, total=False):
    alpha: float
    min_effect: float


def lists_options(function: Function) -> Function:
    """Add the help of each of a function's `**options` to its docstring."""
    [options] = get_args(function.__annotations__["options"])
    lines = [f"    {name}: {HELP[name][0]}" for name in options.__annotations__]
    lines = [textwrap.fill(line, 88, subsequent_indent=8 * " ") for line in lines]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])
    return function


def resolve_settings(options: Mapping[str, Any], accepted: type) -> Settings:
    """Options win over the config file, and that over the defaults. None means not given.

    Only the options that `accepted` declares may be given. The config file's others are ignored.
    """
    names = accepted.__annotations__
    foreign = [name for name in options if name not in names]
    if foreign:
        raise InputError(f"unknown option '{foreign[0]}'. The options here are: {', '.join(names)}")
    given = {name: value for name, value in options.items() if value is not None}
    given = _checked(given, "bad option")
    stored = _read_config(Path(given["config"])) if "config" in given else {}
    sizes = {"k", "threshold"}  # two ways to say one thing: either overrides both
    taken = names.keys() - sizes if given.keys() & sizes else names.keys()
    stored = {name: stored[name] for name in stored.keys() & taken}
    settings = Settings(**stored | given)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", settings.device):
        raise InputError(
            f"clipsel does not run on --device {settings.device}: give cpu or cuda[:N]"
        )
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
    keys = [name for name in Settings.__struct_fields__ if name != "config"]
    unknown = [key for key in stored if key not in keys]
    if unknown:
        known = ", ".join(keys).replace("_", "-")
        raise InputError(f"config {path}: unknown key '{unknown[0]}'. The keys are: {known}")
    return _checked(stored, f"config {path}")


def _checked(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Convert the values to their declared types, or say which is wrong."""
    checked = {}
    for name, value in values.items():
        value = _as_declared(name, value)
        try:
            checked[name] = msgspec.convert(value, Settings.__annotations__[name], strict=False)
        except msgspec.ValidationError as error:
            reason = str(error)
            if reason.startswith("Invalid enum"):
                reason = f"it must be {' or '.join(_choices(KINDS[name]))}"
            raise InputError(f"{where}: {name.replace('_', '-')} = {value!r}: {reason}") from error
    return checked


def _as_declared(name: str, value: Any) -> Any:
    """Put a value as people type it into the form that its setting declares."""
    if isinstance(value, Path):
        value = str(value)
    if hasattr(value, "item"):  # a numpy scalar
        value = value.item()
    if name in ("k", "layers") and isinstance(value, str) and value.isdecimal():
        return int(value)
    if name.endswith("_column") and type(value) is int:
        return str(value)
    if KINDS[name] != _Words:
        return value
    if isinstance(value, Mapping):
        return [f"{key}={each}" for key, each in value.items()]
    return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]


def _choices(kind: Any) -> list[str]:
    if kind is int or isinstance(kind, str):
        return [kind if isinstance(kind, str) else "a whole number"]
    return [choice for each in get_args(kind) for choice in _choices(each)]
