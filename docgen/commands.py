"""The page of commands, which has the same content as `--help`."""

import re
from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from docgen.markdown import code, prose, table
from robomix.cli import help
from robomix.cli.app import app

_INTRODUCTION = """\
# Commands

`robomix COMMAND --help` prints the same information as this page. Each command also has
[a Python function](python-api.md#the-commands-as-functions) of the same name.

Commands print results to stdout, and progress, warnings and errors to stderr. The exit code is 0 on
success, 1 for a problem in the data or on the disk, and 2 for a wrong call or mixture file."""


def page() -> Iterator[str]:
    yield _INTRODUCTION
    sections = help.commands_by_section(get_command(app))
    yield table(
        ["Command", "What it does"],
        [
            [f"[`{name}`](#robomix-{name})", help.description(command).summary]
            for commands in sections.values()
            for name, command in commands.items()
        ],
    )
    for title, commands in sections.items():
        yield f"## {title}"
        for name, command in commands.items():
            yield from _command(name, command)


def _command(name: str, command: Any) -> Iterator[str]:
    described = help.description(command)
    yield f"### robomix {name}"
    yield " ".join([described.summary, *described.details])
    yield code("text", [f"robomix {name} {help.synopsis(command)}"])
    yield table(
        ["Argument", "Meaning", "Default"],
        [
            [
                f"`{parameter.usage}`",
                _with_flags_as_code(parameter.help),
                "required"
                if parameter.is_required
                else _with_flags_as_code(parameter.default or ""),
            ]
            for parameter in help.parameters(command)
        ],
    )
    yield "Examples:" if len(described.examples) > 1 else "Example:"
    yield code("sh", described.examples)


def _with_flags_as_code(text: str) -> str:
    return prose(re.sub(r"--\w[\w-]*", r"`\g<0>`", text))
