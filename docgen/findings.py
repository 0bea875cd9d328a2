"""The page of the kinds of finding."""

from collections.abc import Iterator

from docgen.markdown import names, prose, table
from robomix.base.errors import KINDS

_INTRODUCTION = """\
# Kinds of finding

Every finding of `robomix check` has a kind. The same word is the `kind` of a Python error or warning,
and is what you list under an entry's `accept` once you have looked at the finding.
[Checks](../concepts/checks.md) explains how findings, refusals and `accept` work.

On this page, a head is a normalization head: the entries with one `robot_type` and `control_mode`,
which share their statistics. Some kinds have several severities, and are listed once."""

# By the first of a kind's severities.
_SECTIONS = {
    ("error",): (
        "Errors",
        "An error stops or spoils training, and makes `robomix check` exit with 1. Accepting a kind "
        "never hides an error that keeps the data from being read, such as a missing video.",
    ),
    ("warning",): ("Warnings", "A warning deserves a look. Training goes ahead."),
    ("note",): ("Notes", "A note tells you how the data is read, and needs no action."),
    (): (
        "Warnings of other commands",
        "These come from opening a mixture, fitting or training. They are not findings of `check`.",
    ),
}


def page() -> Iterator[str]:
    yield _INTRODUCTION
    for first_severity, (title, text) in _SECTIONS.items():
        yield f"## {title}"
        yield text
        yield table(
            ["Kind", "Severity", "`accept`", "Meaning", "Fix"],
            [
                [
                    f"`{name}`",
                    " or ".join(kind.severities) or "warning",
                    "yes" if kind.is_acceptable else "no",
                    prose(kind.meaning),
                    prose(kind.fix),
                ]
                for name, kind in KINDS.items()
                if kind.severities[:1] == first_severity
            ],
        )
    yield "## Kinds that share a line"
    yield "Other commands than `check` print one warning for each kind, or for each of these groups."
    topics = dict.fromkeys(kind.topic for kind in KINDS.values() if kind.topic)
    yield table(
        ["Group", "Kinds"],
        [[topic, names(n for n, kind in KINDS.items() if kind.topic == topic)] for topic in topics],
    )
