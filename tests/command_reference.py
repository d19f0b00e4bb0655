"""Prints docs/commands.md."""

import os

from tests.helpers import installed

COMMANDS = [
    "",
    "score",
    "compare",
    "evaluate",
    "find",
    "sort",
    "explain",
    "embed",
    "apply",
    "drift",
    "cache info",
    "cache clear",
]


def command_reference():
    parts = ["# Commands\n\nGenerated from `--help` by `make docs`.\n"]
    for command in COMMANDS:
        text = installed(*command.split(), "--help", env=os.environ | {"COLUMNS": "100"}).out
        parts.append(f"## {f'clipsel {command}'.strip()}\n\n```text\n{text}```\n")
    return "\n".join(parts)


if __name__ == "__main__":
    print(command_reference(), end="")
