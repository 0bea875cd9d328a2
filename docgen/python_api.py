"""The page of the Python API. The lists below are what makes a name public."""

import ast
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from docgen.docstrings import definition, field_docstrings, source
from docgen.markdown import code, names, prose, table

_INTRODUCTION = """\
# Python API

The public interface is the names on this page, and any others that the manual shows how to use.
Everything else is private.
[Compatibility](../project/compatibility.md) says what stays stable between releases."""

_ERRORS = """\
| Class | Raised or warned for | A command exits with |
| --- | --- | --- |
| `robomix.ConfigError` | A wrong call, option or mixture file | 2 |
| `robomix.DataError` | A problem in a dataset, or in a file that robomix saved | 1 |
| `robomix.TokenError` | A chunk that cannot be encoded, or token ids that are not one chunk | 1 |
| `robomix.RobomixError` | The base class of those three. It is raised itself for a full cache or a failing bucket | 1 |
| `robomix.RobomixWarning` | Something unusual that robomix worked around | |

The wording of a message may change, so test an error's attributes instead. Each is `None` where it
does not apply. An error that reports several problems has the attributes of the first.

| Attribute | Holds |
| --- | --- |
| `kind` | The [kind of finding](findings.md), such as `not_finite` or `missing_video` |
| `dataset` | The name of the entry |
| `episode` | The number of the episode, or the row of a VQA entry |

```python
try:
    bundle = robomix.fit(robomix.Mixture.open("mixture.yaml"))
except robomix.DataError as error:
    if error.kind != "not_finite":
        raise
    print(f"Exclude episode {error.episode} of {error.dataset}.")
```

The attributes also arrive from Ray and from the workers of a `StreamLoader`. A plain `DataLoader` with
workers keeps only the type and the text.

A `RobomixWarning` has a `kind` and a `dataset` too. Each call groups the repeats of a kind. To get one
warning of each kind from many calls, as the commands do, group them yourself:

```python
from robomix.base.errors import flush_warnings, grouped_warnings, without_warnings

with grouped_warnings(), without_warnings("blank_prompt"):
    mixture = robomix.Mixture.open("mixture.yaml")
    stream = robomix.Stream(mixture, robomix.fit(mixture))
    stream.require_videos()
    flush_warnings()
    ...  # Train.
```"""

# By section: each name under `robomix`, followed by the public members if it is a class.
PUBLIC = {
    "Mixtures and bundles": [
        "Mixture open plan chunks shares_at shares_before names heads shares stages skipped "
        "chunk_size seed",
        "Bundle load save normalize unnormalize normalize_state encode decode convert_state restore "
        "require_match as_recorded recorded stats report tokenizer parent chunk_size action_dim "
        "state_dim",
    ],
    "The stream": [
        "Stream state_dict load_state_dict require_videos close position",
        "Stream.validation per_dataset samples",
        "stream.Batch",
        "stream.Order at entries fingerprint",
        "stream.letterbox",
        "stream.video_faults",
        "torch.StreamLoader",
        "torch.StreamDataset",
        "torch.to_tensors",
    ],
    "The tokenizer": [
        "Tokenizer fit load save encode decode vocab_size scale encoding min_token max_token "
        "token_lengths",
        "FastProcessor fit from_pretrained save_pretrained __call__ decode",
        "ChunkLogitsProcessor max_new_tokens",
    ],
    "Validation and policies": [
        "Validation add merge state_dict result standard_errors measured",
        "Policy load infer infer_batch warm_up metadata",
        "load_checkpoint",
        "runs.EpisodeLosses along step episodes tables",
        "runs.read_episode_losses",
        "runs.read_spikes",
        "runs.TrainedRun open batch",
        "policy.masked_l1",
        "integrations.openpi.load_policy",
    ],
    "Sources": [
        "sources.open",
        "MemorySource",
        "EpisodeSource info identity read clip",
        "sources.SourceInfo",
        "sources.Column",
        "sources.Rows",
        "media.ImageClip",
        "media.VideoClip",
    ],
    "The commands as functions": [
        *("demo", "init", "recipes", "plan", "check", "explore", "view", "weigh", "fit", "cache"),
        *("launch", "train", "validate", "compare", "rollout", "serve", "merge", "export"),
        "fit_fast_tokenizer",
    ],
    "Running on a cluster": ["engine.cluster.RayEngine"],
    "Errors and warnings": [
        "base.errors.grouped_warnings",
        "base.errors.flush_warnings",
        "base.errors.without_warnings",
    ],
}
_HEADINGS = ("Args:", "Attributes:", "Returns:", "Yields:", "Raises:", "Example:", "Examples:")
_LINE_LENGTH = 80


def page() -> Iterator[str]:
    yield _INTRODUCTION
    for section, items in PUBLIC.items():
        yield f"## {section}"
        if section == "Errors and warnings":
            yield _ERRORS
        for item in items:
            name, *members = item.split()
            yield f"### robomix.{name}"
            # A name that starts with a capital is a class at the top level, and the rest lies in it.
            module, _, attribute = ("", "", name) if name[0].isupper() else name.rpartition(".")
            thing = pkgutil.resolve_name(f"robomix.{module}".rstrip(".") + f":{attribute}")
            if inspect.isclass(thing):
                yield from _class(thing, attribute, members)
            else:
                yield from _function(thing, attribute)


def _class(cls: type, name: str, members: list[str]) -> Iterator[str]:
    methods = [member for member in members if _is_method(getattr(cls, member, None))]
    has_init = any(getattr(node, "name", "") == "__init__" for node in definition(cls).body)
    # A class with `open` or `load` is made through that, and its constructor is private.
    is_constructed = has_init and not {"open", "load"} & set(methods)
    if is_constructed:
        yield _signature(cls.__init__, name)
    elif not members:
        yield code("python", [f"class {name}:", *_declared_fields(cls)])
    yield from _docstring(cls.__doc__)
    if is_constructed:
        yield from _docstring(cls.__init__.__doc__)
    attributes = {}
    for heading, body in _paragraphs(cls.__doc__):
        if heading == "Attributes:":
            attributes |= _items(body)
    in_docstring = ", ".join(attributes).split(", ")
    for member in members:
        if member not in (*methods, *in_docstring):
            attributes[member] = _attribute_text(cls, member)
    if attributes:
        yield _table("Attribute", attributes)
    for method in methods:
        yield f"#### `{name}.{method}`"
        yield from _function(getattr(cls, method), f"{name}.{method}")


def _is_method(member: object) -> bool:
    return inspect.isfunction(member) or inspect.ismethod(member)


def _attribute_text(cls: type, name: str) -> str:
    """A property's docstring, or the comment above an attribute's definition."""
    member = inspect.getattr_static(cls, name, None)
    if hasattr(member, "__get__"):
        return member.__doc__ or ""
    comment = re.search(rf"((?:^ *# .*\n)+) *(?:self\.)?{name}(?::| =)", source(cls), re.MULTILINE)
    return re.sub(r"(?m)^ *# ", "", comment[1]) if comment else field_docstrings(cls).get(name, "")


def _declared_fields(cls: type) -> list[str]:
    """The source lines of a record's fields, with their comments."""
    after_docstring = definition(cls).body[1:]
    fields = [node for node in after_docstring if isinstance(node, ast.AnnAssign | ast.Expr)]
    lines = source(cls).splitlines()
    start = fields[0].lineno - 1
    while lines[start - 1].strip().startswith("#"):
        start -= 1
    return lines[start : fields[-1].end_lineno]


def _function(function: Any, name: str) -> Iterator[str]:
    yield _signature(function, name)
    yield from _docstring(function.__doc__)


def _signature(function: Any, name: str) -> str:
    node = definition(function)
    arguments = node.args
    if arguments.args and arguments.args[0].arg in ("self", "cls"):
        del arguments.args[0]
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    # An annotation in quotes is shown without them.
    returned = ast.unparse(node.returns).strip("'") if node.returns else "None"
    lines = textwrap.wrap(
        f"{name}({ast.unparse(arguments)})", _LINE_LENGTH, subsequent_indent="    "
    )
    if returned != "None":
        lines[-1] += f" -> {returned}"
    return code("python", lines)


def _docstring(text: str | None) -> Iterator[str]:
    """Turn a docstring in Google's style into Markdown. `_class` shows its attributes."""
    for heading, body in _paragraphs(text):
        if heading in ("Example:", "Examples:") or body.startswith(">>>"):
            yield code("pycon", [body])
        elif heading == "Args:":
            yield _table("Argument", _items(body))
        elif heading == "Raises:":
            for error, reason in _items(body).items():
                yield f"**Raises** `{error}` {prose(reason)}"
        elif heading in ("Returns:", "Yields:"):
            yield f"**{heading}** {prose(body)}"
        elif not heading:
            yield prose(body)


def _paragraphs(text: str | None) -> Iterator[tuple[str, str]]:
    """Each paragraph's heading, which may be empty, and its text."""
    for paragraph in re.split(r"\n\n(?=\S)", inspect.cleandoc(text or "")):
        heading, _, rest = paragraph.partition("\n")
        yield (heading, textwrap.dedent(rest)) if heading in _HEADINGS else ("", paragraph)


def _items(body: str) -> dict[str, str]:
    """The `name: meaning` items under a heading."""
    items = (item.partition(":") for item in re.split(r"\n(?=\S)", body))
    return {name: " ".join(meaning.split()) for name, _, meaning in items}


def _table(title: str, items: dict[str, str]) -> str:
    rows = [
        [names(name.split(", ")), prose(meaning[:1].upper() + meaning[1:])]
        for name, meaning in items.items()
    ]
    return table([title, "Meaning"], rows)
