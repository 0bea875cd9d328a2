"""Which of the flags that a message names do not exist where the reader would type them."""

import re
from functools import cache

from typer.main import get_command

from robomix.cli.app import app

_FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*(?:\.\w[\w-]*)*")
# In backticks, or indented on a line by itself.
_QUOTED_COMMAND = re.compile(r"`\w[^`]*`|^ +robomix .*", re.MULTILINE)
# As in: the --out folder of `robomix train`.
_FLAG_OF_A_COMMAND = re.compile(r"(--[\w-]+)(?: \w+)? of `(robomix [\w-]+)`")
# `launch` passes these on. A trainer's other flags have a dot or an underscore, and ours never do.
_TRAINER_FLAGS = {"--batch-size", "--peft", "--resume", "--seed", "--steps"}


@cache
def commands():
    """Each command's name, with its click command."""
    return get_command(app).commands


def has_flag(command, flag):
    if command == "launch" and (flag in _TRAINER_FLAGS or re.search(r"[._]", flag)):
        return True
    params = commands()[command].params
    return flag == "--help" or any(flag in (*p.opts, *p.secondary_opts) for p in params)


def flags_in(text):
    return _FLAG.findall(text)


def wrong_flags(message, shown_by):
    """The `(command, flag)` pairs that do not exist, for a message that these commands can show.

    A flag inside a quoted command line, such as `robomix check --write`, belongs to that command.
    Any other flag must exist on all of the commands in `shown_by`.
    """
    wrong, message = [], _FLAG_OF_A_COMMAND.sub(r"`\2 \1`", message)
    for line in _QUOTED_COMMAND.findall(message):
        program, *words = line.strip("`").split()
        if program == "robomix" and words:
            command = words[0]
            if command not in commands():
                wrong.append((command, "is no command"))
                continue
            ours = line.partition(" -- ")[0]
            wrong += [(command, flag) for flag in flags_in(ours) if not has_flag(command, flag)]
    bare = flags_in(_QUOTED_COMMAND.sub("", message))
    return wrong + [(name, flag) for flag in bare for name in shown_by if not has_flag(name, flag)]


def wrong_flags_printed(args, stderr):
    """`wrong_flags` of the warnings and the error that `robomix ARGS...` printed."""
    if not args or args[0] not in commands():
        return []
    messages = re.findall(r"^warning: .*|^error: (?s:.*)", stderr, re.MULTILINE)
    # A message may quote what the user typed.
    typed = flags_in(" ".join(args))
    found = (pair for message in messages for pair in wrong_flags(message, [args[0]]))
    return [(command, flag) for command, flag in found if flag not in typed]
