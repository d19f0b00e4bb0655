"""The flags that several commands take."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from clipsel.settings import FitOptions, ReadingOptions, declaration

Command = TypeVar("Command", bound=Callable[..., None])

# The groups of --help, after the common options. An option goes to the first that has it.
_GROUPS = {
    "What the result must reach": {
        "min_accuracy",
        "min_separation",
        "min_precision",
        "min_recall",
        "max_drop",
        "expect",
    },
    "How the mask is made": FitOptions.__annotations__.keys() - {"seed"},
    "The model": {"device", "precision", "batch_size", "ray"},
    "How sources are read": ReadingOptions.__annotations__.keys() - {"model", "config"},
}

Classes = Annotated[
    list[str],
    typer.Argument(
        help="A folder or file for each class, or a folder or table that holds classes."
    ),
]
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


class GroupedCommand(TyperCommand):
    """Lists its options in groups, the common ones first, and then its examples."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        sections |= {title: [] for title in _GROUPS}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                titles = [title for title, names in _GROUPS.items() if parameter.name in names]
                is_argument = parameter.param_type_name == "argument"
                sections["Arguments" if is_argument else (titles or ["Options"])[0]].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Example"):
            formatter.write(f"  clipsel {self.name} {self.epilog}\n")


def with_settings(options: type) -> Callable[[Command], Command]:
    """Offer these settings as flags. They arrive in the command's **options, None if not given."""

    def with_flags(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *map(_flag, options.__annotations__)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return with_flags


def _flag(name: str) -> inspect.Parameter:
    _, kind, default, (text, metavar, flags) = declaration(name)
    if default is not None and default is not False:
        text += f" [default: {default}]"
    spellings = [flags] if flags else []
    option = typer.Option(*spellings, help=text, metavar=metavar, show_default=False)
    kind = str if name == "k" else kind  # typer takes no union
    annotation: Any = Annotated[kind | None, option]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=None, annotation=annotation)
