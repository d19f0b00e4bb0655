"""Every setting, declared once with its range, default and help; and the config file."""

import inspect
import textwrap
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from clipsel.errors import InputError, cause
from clipsel.files import StrPath, read_document

Function = TypeVar("Function", bound=Callable[..., Any])

DEFAULT_MODEL = "ViT-B-32/openai"
MAX_CLASSES = 2000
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


class Help(NamedTuple):
    text: str
    metavar: str | None = None
    flags: str | None = None  # where they are not just the setting's name


class Settings(Struct, frozen=True):
    config: Annotated[str | None, Help("A TOML file of settings. Flags win over it.", "FILE")] = (
        None
    )

    model: Annotated[
        str | None,
        Help(
            "fast, accurate, text, an open_clip ARCH/TAG, hf-hub:ORG/REPO or local-dir:PATH. "
            f"Without it: the mask's, the stored vectors' or fast, which is {DEFAULT_MODEL}."
        ),
    ] = None
    device: Annotated[str, Help("auto, cpu, cuda or cuda:N.")] = "auto"
    precision: Annotated[
        Precision, Help("auto: the fastest engine that agrees with the model. fp32: exact.")
    ] = "auto"
    batch_size: Annotated[
        _Count | None, Help("Items in one call to the model, in place of the engine's best.")
    ] = None
    ray: Annotated[str | None, Help("Embed on the Ray cluster at this address.", "ADDRESS")] = None

    modality: Annotated[
        Literal["image", "text"] | None,
        Help("What bare vectors stand for; for apply and drift, also which modality to use."),
    ] = None
    vector_column: Annotated[str | None, Help("The vectors' column in Parquet or .npz.")] = None
    text_column: Annotated[
        str | None, Help("A table's column of texts, by name or number from 1.")
    ] = None
    path_column: Annotated[str | None, Help("A table's column of picture paths or bytes.")] = None
    id_column: Annotated[str | None, Help("The column of the items' names.")] = None
    label_column: Annotated[
        str | None, Help("The column of the labels, by name or number from 1.")
    ] = None
    group_column: Annotated[
        str | None, Help("The column that marks related items, such as frames of one video.")
    ] = None
    label_from_name: Annotated[
        str | None, Help("A file's label is the first group of this match on its stem.", "REGEX")
    ] = None
    group_from_name: Annotated[
        str | None, Help("The same, for the group of related items that a file is in.", "REGEX")
    ] = None
    encoding: Annotated[
        str | None, Help("The encoding of tables and texts, if it is not UTF-8.", "NAME")
    ] = None
    include: Annotated[
        list[str] | None, Help("Read only the files of a folder that match, as '*.jpg'.", "GLOB")
    ] = None
    max_per_class: Annotated[
        _Count | None, Help("Use a seeded sample of this many items of each class.")
    ] = None
    strict: Annotated[bool, Help("Make a skipped file an error.")] = False

    k: Annotated[
        _Count | Literal["auto"],
        Help("How many dimensions to keep, or auto to choose by cross-validation.", "N|auto"),
    ] = "auto"
    threshold: Annotated[
        _Size | None, Help("Keep the dimensions that score at least this, in place of --k.")
    ] = None
    select: Annotated[
        Select,
        Help("top: each dimension by its own score. conditional: by what it adds to those kept."),
    ] = "auto"
    metric: Annotated[
        Metric,
        Help(
            f"What to rank dimensions by: {', '.join(get_args(Metric))}. "
            "Any but rdd implies --select top.",
            "NAME",
        ),
    ] = "rdd"
    shared: Annotated[
        bool | None,
        Help(
            "One mask for all classes, as by default, or one for each pair of them.",
            flags="--shared/--per-pair",
        ),
    ] = None
    label_file: Annotated[
        str | None, Help("Label words from a file, with one [CLASS=]WORDS a line.", "FILE")
    ] = None
    label_names: Annotated[bool, Help("Take each class's name as its label words.")] = False
    seed: Annotated[
        Annotated[int, Meta(ge=0, le=2**62)], Help("Fixes the folds, samples and shuffles.")
    ] = 0

    rule: Annotated[
        Rule, Help("fitted: answer by the mask's weights. cosine: by the nearest class mean.")
    ] = "fitted"
    force_choice: Annotated[bool, Help("Never answer 'unrelated', and take classes as even.")] = (
        False
    )
    shares: Annotated[
        list[str] | None,
        Help(
            "How common the classes are. auto, the default, estimates that from a large batch.",
            "auto|even|CLASS=X",
        ),
    ] = None
    min_probability: Annotated[
        _Share | None, Help("Answer 'undecided' below this probability.")
    ] = None
    label_next: Annotated[
        Annotated[int, Meta(ge=1, le=1000)] | None,
        Help("Name this many items whose labels would teach most."),
    ] = None

    min_accuracy: Annotated[
        _Share | None, Help("The least accuracy (0 to 1), with each class counting equally.")
    ] = None
    min_separation: Annotated[
        Annotated[float, Meta(ge=-2, le=2)] | None,
        Help("The least separation under the mask."),
    ] = None
    min_precision: Annotated[
        list[str] | None,
        Help("The least share of a class's answers that must be right.", "[CLASS=]X"),
    ] = None
    min_recall: Annotated[
        list[str] | None,
        Help("The least share of a class's items that must be found.", "[CLASS=]X"),
    ] = None
    max_drop: Annotated[
        _Share | None,
        Help("How far accuracy and mean F1 may lie under the baseline's."),
    ] = None
    expect: Annotated[str | None, Help("The class that every answer must be.", "CLASS")] = None
    alpha: Annotated[Annotated[float, Meta(ge=0.0001, lt=1)], Help("The false-alarm rate.")] = 0.01
    min_effect: Annotated[_Size, Help("Ignore a change whose effect is smaller.")] = 0.0

    @property
    def conditional(self) -> bool:
        """Conditional selection wins at every amount of data, so `auto` takes it where it can."""
        return self.select != "top" and self.metric == "rdd" and self.threshold is None


# The settings that each Python function takes as keywords, so that an editor can check a call.
class _ConfigOption(TypedDict, total=False):
    config: StrPath | None


class _ModelOptions(_ConfigOption, total=False):
    model: str | None
    device: str
    precision: Precision
    batch_size: int | None


class ApplyOptions(_ConfigOption, total=False):
    modality: Literal["image", "text"] | None
    vector_column: str | None
    id_column: str | None
    label_column: str | int | None
    strict: bool


class ReadingOptions(_ModelOptions, ApplyOptions, total=False):
    text_column: str | int | None
    path_column: str | int | None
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


class _AnswerOptions(TypedDict, total=False):
    force_choice: bool
    shares: Mapping[str, float] | Sequence[str] | str | None
    min_probability: float | None
    rule: Rule


class EmbedOptions(ReadingOptions, total=False):
    ray: str | None


class ScoreOptions(FitOptions, EmbedOptions, total=False):
    rule: Rule
    min_accuracy: float | None
    min_separation: float | None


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


class Declaration(NamedTuple):
    name: str
    kind: Any  # the type, less its range
    default: Any
    help: Help


def declaration(name: str) -> Declaration:
    annotated = Settings.__annotations__[name]
    kind = annotated.__origin__
    if get_origin(kind) is not Literal and (choices := get_args(kind)):
        first, second = (c.__origin__ if hasattr(c, "__metadata__") else c for c in choices)
        kind = first | second
    return Declaration(name, kind, getattr(Settings(), name), annotated.__metadata__[-1])


def lists_options(function: Function) -> Function:
    """Add the help of each of a function's `**options` to its docstring."""
    [options] = get_args(function.__annotations__["options"])
    lines = [f"    {name}: {declaration(name).help.text}" for name in options.__annotations__]
    lines = [textwrap.fill(line, 88, subsequent_indent=8 * " ") for line in lines]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])
    return function


def resolve_settings(options: Mapping[str, Any], accepted: type) -> Settings:
    """Options win over the config file, and that over the defaults. None means not given.

    Only the options that `accepted` declares may be given. The config file's others are ignored.
    """
    names = accepted.__annotations__
    if foreign := [name for name in options if name not in names]:
        raise InputError(f"unknown option '{foreign[0]}'. The options here are: {', '.join(names)}")
    given = {name: _plain(value) for name, value in options.items() if value is not None}
    given = _checked(given, "bad option")
    stored = _read_config(Path(given["config"])) if "config" in given else {}
    stored = {name: value for name, value in stored.items() if name in names}
    if given.keys() & {"k", "threshold"}:  # two ways to say one thing: either overrides both
        stored = {name: value for name, value in stored.items() if name not in ("k", "threshold")}
    settings = Settings(**stored | given)
    kind, _, index = settings.device.partition(":")
    if settings.device not in ("auto", "cpu", "cuda") and not (
        kind == "cuda" and index.isdecimal()
    ):
        raise InputError(
            f"clipsel does not run on --device {settings.device}: give cpu or cuda[:N]"
        )
    if settings.k != "auto" and settings.threshold is not None:
        raise InputError("--k and --threshold both set the mask's size: give one of them")
    if settings.select == "conditional" and not settings.conditional:
        raise InputError("--threshold and --metric rank dimensions one by one: use --select top")
    return settings


def _plain(value: Any) -> Any:
    """Turn a path or a numpy scalar into the builtin that msgspec takes."""
    if isinstance(value, Path):
        return str(value)
    return value.item() if hasattr(value, "item") else value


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
    if unknown := [key for key in stored if key not in keys]:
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
                reason = f"it must be {' or '.join(_choices(declaration(name).kind))}"
            raise InputError(f"{where}: {name.replace('_', '-')} = {value!r}: {reason}") from error
    return checked


def _as_declared(name: str, value: Any) -> Any:
    """Put a value as people type it into the form that its setting declares."""
    if name == "k" and isinstance(value, str) and value.isdecimal():
        return int(value)
    if name.endswith("_column") and type(value) is int:
        return str(value)
    if declaration(name).kind != list[str] | None:
        return value
    if isinstance(value, Mapping):
        return [f"{key}={each}" for key, each in value.items()]
    return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    if get_origin(kind) is Annotated:
        return ["a whole number"]
    return [choice for each in get_args(kind) for choice in _choices(each)]
