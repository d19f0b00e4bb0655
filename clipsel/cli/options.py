"""Turns declarations into a command's flags, and groups them in its help."""

import glob
import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from clipsel.errors import InputError
from clipsel.settings import HELP, KINDS, FitOptions, ReadingOptions, Settings

Command = Callable[..., None]

_METAVARS = {int | None: "N", float | None: "X", str | None: "NAME"}
_GATES = "min_accuracy", "min_separation", "min_precision", "min_recall", "max_drop", "expect"
# The groups of --help, after the common options. An option goes to the first that has it.
_GROUPS = {
    "What the result must reach": set(_GATES),
    "How the mask is made": FitOptions.__annotations__.keys() - {"seed"},
    "The model": {"device", "precision", "batch_size", "ray"},
    "How sources are read": ReadingOptions.__annotations__.keys() - {"model", "config"},
}


class GroupedCommand(TyperCommand):
    """Lists its options in groups, the common ones first, and then its example."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", "Options", *_GROUPS)}
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "argument":  # typer would show its Python type
                sections["Arguments"].append((parameter.name, getattr(parameter, "help", "")))
            else:
                sections[_group_of(parameter.name)].append(parameter.get_help_record(ctx))
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Example"):
            formatter.write(f"  clipsel {self.name} {self.epilog}\n")


def _group_of(option: str | None) -> str:
    for title, names in _GROUPS.items():
        if option in names:
            return title
    return "Options"


def paths(text: str) -> Any:
    """Declare an argument of paths. Windows shells leave patterns such as *.jpg to the program."""

    def expanded(typed: list[str] | None) -> list[str] | None:
        if sys.platform != "win32" or not typed:
            return typed
        found = []
        for pattern in typed:
            matches = glob.glob(pattern.replace("[", "[[]"))  # [ is plain there
            found += sorted(matches) or [pattern]
        return found

    return typer.Argument(help=text, callback=expanded)


def flag(usage: str, text: str, kind: Any = str) -> Any:
    """Declare a flag. `usage` is as in "--output -o FILE"; what it leaves out has a default."""
    words = usage.split()
    spellings = [word for word in words if word.startswith("-")]
    metavar = " ".join(words[len(spellings) :]) or _METAVARS.get(kind | None)
    option = typer.Option(*spellings, help=text, metavar=metavar, show_default=False)
    return Annotated[kind | None, option]


def takes(settings: type, **flags: Any) -> Callable[[Command], Command]:
    """Give a command these flags and settings. It gets those that were typed, as keywords."""
    flags["json"] = flag("--json", "Print JSON.", bool)
    flags["quiet"] = flag("--quiet -q", "No progress and no notes.", bool)
    flags |= {name: _setting(name) for name in settings.__annotations__}

    def with_flags(function: Command) -> Command:
        def command(**given: Any) -> None:
            function(**{name: value for name, value in given.items() if value is not None})

        keyword = inspect.Parameter.KEYWORD_ONLY
        declared = inspect.signature(function).parameters.values()
        parameters = [parameter for parameter in declared if parameter.kind < keyword]
        for name, kind in flags.items():
            parameters.append(inspect.Parameter(name, keyword, default=None, annotation=kind))
        command.__name__ = function.__name__
        command.__doc__ = function.__doc__
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return with_flags


def _setting(name: str) -> Any:
    text, *usage = HELP[name]
    default = getattr(Settings(), name)
    if default is not None and default is not False:
        text += f" [default: {default}]"
    kind = str if name in ("k", "layers") else KINDS[name]  # typer takes no union
    return flag("".join(usage), text, kind)


def pop_form(options: dict[str, Any]) -> str:
    """Take the choice of what to print out of the options."""
    forms = [name for name in ("json", "jsonl", "csv") if options.pop(name, False)]
    if len(forms) > 1:
        raise InputError(f"--{forms[0]} and --{forms[1]} both go to stdout: give one of them")
    return forms[0] if forms else "table"


ITEMS = "Pictures, folders, tables, files of lines or vectors"
Items = Annotated[list[str], paths(f"{ITEMS}.")]
CSV = flag("--csv", "Print CSV.", bool)
REPORT = flag("--report FILE.html", "Also write a report page.")
