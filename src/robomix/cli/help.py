"""The layout of `--help`. The manual's command reference is built from the same functions.

Typer's layout shows Python types such as `<bool>`, reflows example commands, and differs between
its versions, so robomix lays out the page itself.
"""

import inspect
from collections import defaultdict
from typing import Any, NamedTuple

from typer.core import TyperCommand, TyperGroup


class Description(NamedTuple):
    """The parts of a command's docstring, whose last paragraph is headed `Examples:`."""

    summary: str
    details: list[str]
    examples: list[str]


class Parameter(NamedTuple):
    """An argument or an option, as the user reads about it."""

    usage: str
    help: str
    default: str | None
    is_required: bool
    is_argument: bool


def description(command: Any) -> Description:
    text, _, examples = inspect.cleandoc(command.help).partition("\n\nExamples:\n")
    summary, *details = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    return Description(summary, details, [line.strip() for line in examples.splitlines()])


def parameters(command: Any) -> list[Parameter]:
    return [
        Parameter(
            usage=_usage(param),
            help=param.help,
            default=_default(param),
            is_required=param.required,
            is_argument=param.param_type_name == "argument",
        )
        for param in command.params
    ]


def synopsis(command: Any) -> str:
    """What follows the command's name, as in `MIXTURE --out DIR [OPTIONS]`."""
    listed = parameters(command)
    required = [item.usage for item in listed if item.is_required]
    optional = [f"[{item.usage}]" for item in listed if item.is_argument and not item.is_required]
    return " ".join([*required, "[OPTIONS]", *optional])


def commands_by_section(group: Any) -> dict[str, dict[str, Any]]:
    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, command in group.commands.items():
        sections[command.rich_help_panel][name] = command
    return sections


def _usage(param: Any) -> str:
    if param.param_type_name == "argument":
        return param.metavar
    flags = ", ".join([*param.opts, *param.secondary_opts])
    return flags if param.is_flag else f"{flags} {param.metavar}"


def _default(param: Any) -> str | None:
    if isinstance(param.show_default, str):
        return param.show_default
    if param.required or param.default is None or param.default is False:
        return None
    return param.opts[0] if param.default is True else str(param.default)


def _write_parameters(formatter: Any, title: str, listed: list[Parameter]) -> None:
    rows = []
    for item in listed:
        default = f" [default: {item.default}]" if item.default else ""
        rows.append((item.usage, item.help + default))
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows)


def _write_description(formatter: Any, described: Description) -> None:
    for paragraph in (described.summary, *described.details):
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(paragraph)


def _write_examples(formatter: Any, described: Description) -> None:
    with formatter.section("Examples"):
        for example in described.examples:
            # Not wrapped, so that it can be copied.
            formatter.write(f"  {example}\n")


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [synopsis(self)]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        described, listed = description(self), parameters(self)
        self.format_usage(ctx, formatter)
        _write_description(formatter, described)
        _write_parameters(formatter, "Arguments", [item for item in listed if item.is_argument])
        _write_parameters(formatter, "Options", [item for item in listed if not item.is_argument])
        _write_examples(formatter, described)


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        described = description(self)
        formatter.write_usage(ctx.command_path, "COMMAND [OPTIONS]")
        _write_description(formatter, described)
        width = max(map(len, self.commands))
        for title, commands in commands_by_section(self).items():
            rows = [(name.ljust(width), description(c).summary) for name, c in commands.items()]
            with formatter.section(title):
                formatter.write_dl(rows)
        _write_parameters(formatter, "Options", parameters(self))
        _write_examples(formatter, described)
