"""Each setting's flag and help, written once for all the commands that take it."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import typer

from clipsel.settings import DEFAULT_MODEL, Options, Settings

Command = TypeVar("Command", bound=Callable[..., None])

MODEL = ("model", "device", "precision", "batch_size")
READING = ("modality", "vector_column", "id_column", "label_column", "strict", "config")
SELECTING = ("k", "threshold", "select", "metric", "seed", "rule")

_HELP = {
    "model": "An open_clip ARCH/TAG, hf-hub:ORG/REPO or local-dir:PATH. "
    f"[default: the mask's, the stored vectors' or {DEFAULT_MODEL}]",
    "device": "auto, cpu, cuda or cuda:N.",
    "precision": "auto: the fastest engine that agrees with open_clip. fp32: exact.",
    "batch_size": "Items in one call to the model. [default: the engine's best]",
    "ray": "Embed on the Ray cluster at this address.",
    "modality": "What bare vectors stand for; for apply and drift, also which modality to use.",
    "vector_column": "The vectors' column in Parquet or .npz.",
    "id_column": "The item names' column in Parquet or .npz.",
    "label_column": "The labels' column in Parquet or .npz.",
    "strict": "Make a skipped file an error.",
    "config": "A TOML file of settings. Flags win over it.",
    "k": "How many dimensions to keep: a number, or auto to choose by cross-validation.",
    "threshold": "Keep the dimensions that score at least this, in place of --k.",
    "select": "top: each dimension by its own score. conditional: by what it adds to those kept.",
    "metric": "What to rank dimensions by. Any but rdd implies --select top.",
    "seed": "Fixes the folds, samples and shuffles.",
    "rule": "fitted: a calibrated linear rule on the mask. cosine: the nearest class mean.",
    "min_probability": "Answer 'undecided' below this probability.",
    "label_next": "Name this many items whose labels would teach most.",
    "min_accuracy": "Exit 1 if held-out accuracy (0 to 1) is lower.",
    "min_separation": "Exit 1 if held-out separation under the mask is lower.",
    "expect": "Exit 1 unless every answer is this class.",
    "alpha": "The false-alarm rate.",
    "min_effect": "Ignore a change whose effect is smaller.",
}
_METAVARS = {"k": "N|auto", "config": "FILE", "ray": "ADDRESS", "expect": "CLASS", "metric": "NAME"}

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="No progress and no notes.")]
Report = Annotated[str | None, typer.Option(metavar="FILE.html", help="Also write a report page.")]
MaskFile = Annotated[
    str | None, typer.Option("--mask", "-m", metavar="FILE", help="A mask from score.")
]
VectorOutput = Annotated[
    str, typer.Option("--output", "-o", metavar="FILE", help="A .npz, .npy or .parquet file.")
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", "-l", metavar="[CLASS=]WORDS", help="Words for a class; one for each."),
]


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Offer these settings as flags. They arrive in the command's **options, None if not given."""
    kinds, defaults = get_type_hints(Options) | {"k": str, "config": str}, Settings()

    def flag(name: str) -> inspect.Parameter:
        default, kind = getattr(defaults, name, None), kinds[name]
        text = _HELP[name] + (f" One of: {', '.join(get_args(kind))}." if name == "metric" else "")
        text += f" [default: {default}]" if default not in (None, False) or name == "seed" else ""
        option = typer.Option(help=text, metavar=_METAVARS.get(name), show_default=False)
        annotation: Any = Annotated[kind | None, option]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def extend(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *map(flag, names)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return extend
