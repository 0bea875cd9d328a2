"""An existing mixture file: the datasets that it lists, and those that its user has removed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from robomix.base.errors import ConfigError, without_any_warning
from robomix.mixture import base_name, entry_names
from robomix.mixture.config import WrittenPath, load_mixture, read_document
from robomix.mixture.editing import YamlText
from robomix.storage import Address, AnyPath, Json, parse_address

ADDED = "ADDED"
"""The mark of the comments by which a file remembers the datasets that `init` put into it."""

_MENTION = re.compile(
    rf"""\b(?:root|repo_id|{ADDED})["']?:\s*(?=("(?:[^"\\]|\\.)*"|'(?:[^']|'')*'|.*))"""
)
# These refer to the listed entries, or would refuse a dataset before it has its tags.
_NOT_FOR_DRAFTS = (
    "datasets",
    "weights",
    "stages",
    "edits",
    "require_non_empty_robot_type",
    "require_non_empty_control_mode",
)


class DatasetSet:
    """A set of datasets, whichever spelling or link leads to each."""

    def __init__(self, roots: Iterable[WrittenPath], repo_ids: Iterable[str]) -> None:
        self._repo_ids = {repo_id.casefold() for repo_id in repo_ids}
        self._addresses: set[Address] = set()
        self._paths: set[Path] = set()
        for root in roots:
            if root.address:
                self._addresses.add(root.address._replace(revision=None))
            elif found := root.find():
                self._paths.add(found)
        self._parents = {path.parent for path in self._paths}

    def __contains__(self, dataset: AnyPath | str) -> bool:
        """Whether the set has this dataset, given as a root path or as a Hub id."""
        if isinstance(dataset, str):
            return dataset.casefold() in self._repo_ids
        if not isinstance(dataset, Path):
            address = parse_address(str(dataset))
            return address is not None and address._replace(revision=None) in self._addresses
        real = dataset.resolve()
        # An entry may name one version of an RLDS dataset, or a whole folder of HDF5 files.
        is_in_listed_folder = real.is_file() and dataset.parent.resolve() in self._paths
        return real in self._paths or real in self._parents or is_in_listed_folder


class ExistingFile:
    """A mixture file that `init` adds to. It is read once, before any dataset is opened.

    Attributes:
        listed: the datasets that its entries name, also through patterns and includes.
        mentioned: the datasets that its comments name, as entries or with the mark `ADDED`.
        values: the mixture's fields as they are written, before defaults and patterns apply.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with without_any_warning():
                self.config = load_mixture(path)
            self.content = path.read_bytes()
            self.text = YamlText(self.content)
        except (ConfigError, YAMLError) as error:
            raise self.refusal(f"it cannot be read as a mixture. {error}") from None
        # A transform among the defaults must be found beside the file, for new entries too.
        document = read_document(path, path_keys={"python"})
        # A train config holds the mixture under one of its keys.
        self.keys = ["dataset_mixture"] if "dataset_mixture" in document else []
        self.values: Json = document[self.keys[0]] if self.keys else document
        robots = [entry for entry in self.config.datasets if not entry.is_vqa]
        self.listed = DatasetSet(
            (entry.root for entry in robots if entry.root),
            (entry.repo_id for entry in robots if entry.repo_id),
        )
        texts = [text for comment in self.text.comments() for text in _mentions(comment)]
        self.mentioned = DatasetSet(_roots(texts, path.absolute().parent), texts)
        # A long name starts on the comment's next line.
        comments = " ".join(comment.strip() for comment in self.text.comments())
        self._left_out = set(re.findall(r"LEFT OUT: (.*?): ", comments))

    @property
    def names(self) -> set[str]:
        """The names that a new entry must avoid, or an existing entry would get a counter."""
        return {*entry_names(self.config.datasets), *map(base_name, self.config.datasets)}

    @property
    def defaults(self) -> Json:
        return self.values.get("defaults") or {}

    @property
    def settings(self) -> Json:
        """The fields that will apply to new entries too."""
        defaults = {key: value for key, value in self.defaults.items() if key != "weight"}
        kept = {key: value for key, value in self.values.items() if key not in _NOT_FOR_DRAFTS}
        return kept | {"defaults": defaults}

    def leaves_out(self, name: str) -> bool:
        """Whether a comment says that this dataset or folder was unusable."""
        return name in self._left_out

    def refusal(self, reason: str) -> ConfigError:
        """The error to raise when nothing can be added. `reason` completes the word "because"."""
        return ConfigError(
            f"{self.path} is unchanged. No dataset can be added to it, because {reason}\n"
            "Correct that, write another file with --out, or replace this one with --force."
        )


def _mentions(comment: str) -> Iterator[str]:
    """Each root or Hub id that a comment may give."""
    for value in _MENTION.findall(comment):
        if value.startswith(("'", '"')):
            with suppress(YAMLError):
                yield str(YAML(typ="safe", pure=True).load(value))
        else:
            # A comma or a brace is a part of the path, except in a flow-style entry.
            yield value.partition(" #")[0].strip()
            yield re.split(r"[,}]", value)[0].strip()


def _roots(texts: Iterable[str], folder: Path) -> Iterator[WrittenPath]:
    for text in filter(None, texts):
        # A comment may hold any text, such as a URL.
        with suppress(ConfigError):
            root = WrittenPath(text, folder)
            yield from root.matches() if not root.address and root.is_pattern() else [root]
