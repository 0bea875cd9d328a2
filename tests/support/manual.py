"""Run the examples on a page of the manual, and compare their output with what the page shows.

A fenced block takes part if an HTML comment stands on the line before it:

| Marker                        | The block                                                    |
|-------------------------------|--------------------------------------------------------------|
| `<!-- test: run -->`          | Is run: shell commands, or Python in one namespace per page  |
| `<!-- test: run 1 -->`        | Is run, and must end with that exit code                     |
| `<!-- test: file PATH -->`    | Is written to that file                                      |
| `<!-- test: output -->`       | Shows what the last block printed                            |
| `<!-- test: output varies -->`| Shows the same, but its numbers may differ                   |
| `<!-- test: excerpt PATH -->` | Shows a part of that file                                    |

In shown text, a line of "..." stands for lines that are left out, and white space does not count.

With ROBOMIX_REFRESH_DOCS=1, the commands run at their full length, and the shown text is replaced
by the real one. Read the diff afterwards.
"""

import contextlib
import difflib
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest.mock import patch

from robomix.cli import main

CHECKOUT = Path(__file__).parents[2]
REFRESH = bool(os.environ.get("ROBOMIX_REFRESH_DOCS"))

_MARKED_BLOCK = re.compile(
    r"^<!-- test: (?P<action>\w+) ?(?P<argument>\S*) -->\n```(?P<language>\w+)\n(?P<text>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
_GAP = re.compile(r"^[ #]*\.\.\.\n", re.MULTILINE)
# A terminal shows these as progress bars, which disappear.
_PROGRESS = re.compile(r"^[A-Z][\w ,]* \.\.\.\n", re.MULTILINE)
_NUMBER = re.compile(r"[-+<]?\d[\d,]*(\.\d+)?(e[-+]?\d+)?( [kMGT]?B\b)?")
_PAGE_WIDTH = 100


def documented_file(page, path):
    """The text that a page under docs/ gives for the file `path`."""
    blocks = _marked_blocks((CHECKOUT / "docs" / page).read_text())
    [text] = [b["text"] for b in blocks if (b["action"], b["argument"]) == ("file", path)]
    return text


def run_page(page, folder, shorter=None, programs=None):
    """Do what a page says, as a reader would in a checkout.

    Args:
        page: The page's path under docs/.
        folder: An empty folder that stands for the checkout.
        shorter: Replacements in the page's commands and files that make them quick.
            A refresh leaves them out.
        programs: A command's name to the function that gets its arguments in its place.

    Returns:
        The variables of the page's Python blocks.
    """
    path = CHECKOUT / "docs" / page
    text = path.read_text()
    blocks = _marked_blocks(text)
    assert blocks, f"{page} has no marked block"
    assert all(long in text for long in shorter or {}), f"{page} lacks one of {list(shorter)}"
    shutil.copytree(
        CHECKOUT / "examples",
        folder / "examples",
        ignore=shutil.ignore_patterns("*.zarr", "__pycache__"),
    )
    programs = {
        "robomix": robomix_with(),
        "python": _run_script,
        "cd": os.chdir,
        **(programs or {}),
    }
    variables, printed, refreshed = {}, "", []
    with _working_in(folder):
        for block in blocks:
            action, argument, content = block["action"], block["argument"], block["text"]
            if action in ("output", "excerpt"):
                real = printed if action == "output" else Path(argument).read_text()
                real = _as_a_reader_sees(real, folder)
                if REFRESH:
                    refreshed.append((block.span("text"), refresh(content, real)))
                else:
                    assert shows(content, real, argument == "varies"), (
                        f"{page} shows:\n{content}\nThe real text is:\n{real}\n"
                        "To update the page, run this test with ROBOMIX_REFRESH_DOCS=1."
                    )
                continue
            if shorter and not REFRESH:
                for long, short in shorter.items():
                    content = content.replace(long, short)
            if action == "file":
                Path(argument).write_text(content)
                continue
            assert action == "run", f"{page} has the unknown marker {action}"
            code, printed = _run_block(block["language"], content, programs, variables)
            assert code == int(argument or 0), f"{content}\nended with {code}:\n{printed}"
    for (start, end), real in reversed(refreshed):
        text = text[:start] + real + text[end:]
    if refreshed:
        path.write_text(text)
    return variables


def robomix_with(**options):
    """The `robomix` program, which adds `options[COMMAND]` to the arguments of that command."""
    return lambda command, *args: main([command, *args, *options.get(command, ())])


def shows(shown, real, numbers_vary=False):
    """Whether the parts of `shown`, between its lines of "...", appear in `real` in that order."""

    def comparable(text):
        text = re.sub("─+", "─", text)
        if numbers_vary:
            text = _NUMBER.sub(" 0 ", text)
        return " " + " ".join(text.split()) + " "

    parts = [re.escape(comparable(part)[:-1]) for part in _GAP.split(shown) if part.strip()]
    return bool(parts) and bool(re.search("(?= ).*".join(parts) + " ", comparable(real)))


def refresh(shown, real):
    """The lines of `real` that correspond to those of `shown`, with the same gaps."""
    lines = [part for line in real.strip("\n").splitlines() for part in _wrapped(line.rstrip())]

    def closest(wanted, start):
        def similarity(index):
            return difflib.SequenceMatcher(None, wanted, lines[index], autojunk=False).ratio()

        return max(range(start, len(lines)), key=similarity)

    parts, gaps = _GAP.split(shown), _GAP.findall(shown)
    result, end = "", 0
    for number, part in enumerate(parts):
        is_first, is_last = number == 0, number == len(gaps)
        if part.strip() or not gaps:
            wanted = part.strip("\n").splitlines()
            start = 0 if is_first else closest(wanted[0], end)
            end = len(lines) if is_last else closest(wanted[-1], start) + 1
            result += "\n".join(lines[start:end]) + "\n"
        if not is_last:
            result += gaps[number]
    return result


def _wrapped(line):
    """The lines that show `line` on a page. Sentences are wrapped, and rows of tables are not."""
    if not line.endswith(".") or line.lstrip().startswith("#"):
        return [line]
    indent = " " * len(re.match(r"(?:.*  )?", line)[0])
    return textwrap.wrap(
        line, _PAGE_WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _marked_blocks(text):
    blocks = list(_MARKED_BLOCK.finditer(text))
    markers = re.findall(r"^<!-- test\b.*", text, re.MULTILINE)
    assert len(blocks) == len(markers), "A marker is misspelt, or no block follows it."
    return blocks


@contextlib.contextmanager
def _working_in(folder):
    before = Path.cwd()
    os.chdir(folder)
    try:
        with patch.dict(os.environ, ROBOMIX_CACHE=str(folder / ".cache/robomix")):
            yield
    finally:
        os.chdir(before)


def _run_block(language, text, programs, variables):
    """The exit code and all that was printed. Shell commands stop at the first that fails."""
    code, printed = 0, io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        if language == "python":
            exec(text, variables)
        else:
            for command in _commands(text):
                code = code or _run_command(command, programs)
    return code, printed.getvalue()


def _as_a_reader_sees(printed, folder):
    """The text on the terminal of a reader whose checkout is /home/you/robomix."""
    printed = printed.replace(str(folder / ".cache"), "/home/you/.cache")
    return _PROGRESS.sub("", printed.replace(str(folder), "/home/you/robomix"))


def _commands(text):
    """The words of each command. A command's further lines are indented."""
    commands = re.split(r"\n(?=\S)", text.replace("\\\n", ""))
    return [words for command in commands if (words := shlex.split(command, comments=True))]


def _run_command(words, programs):
    # Python programs run in this process, which saves their imports.
    if words[0] not in programs:
        return subprocess.run(words, check=False).returncode
    try:
        programs[words[0]](*words[1:])
    except SystemExit as stop:
        return stop.code or 0
    return 0


def _run_script(script, *args):
    with patch.object(sys, "argv", [script, *args]):
        runpy.run_path(script, run_name="__main__")
