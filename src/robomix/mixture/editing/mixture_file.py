"""`MixtureFile`: one version of a mixture file, as text, as written values and as a config."""

from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from robomix.base.properties import cached_property
from robomix.mixture.config import (
    PATH_KEYS,
    entry_names,
    out_of_train_config,
    parse_mixture,
    read_document,
    read_values,
    written_out_with_origins,
)
from robomix.mixture.editing.patching import UnsafeEditError, patched
from robomix.mixture.editing.yaml_text import YamlText

_IN_A_TRAIN_CONFIG = "dataset_mixture"


class MixtureFile:
    """A mixture file with a given content, which need not be on the disk.

    Raises a `ConfigError` if the content is not a valid mixture. No dataset is opened.

    Attributes:
        config: what `load_mixture` would return.
        fields: the mixture's fields with each `$ref` resolved, before defaults and patterns apply.
        keys: the keys under which the file has those fields. A train config has one.
        origins: for each entry of `config`, the index of its item in the file's `datasets`.
        names: the name of each entry of `config`.
    """

    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self.content = path, content
        document = read_document(path, path_keys=PATH_KEYS, content=content)
        self.fields = out_of_train_config(document, str(path))
        self.keys = [_IN_A_TRAIN_CONFIG] if _IN_A_TRAIN_CONFIG in document else []
        self._written = parse_mixture(document, str(path))
        self.config, self.origins = written_out_with_origins(self._written, str(path))
        self.names = entry_names(self.config.datasets)

    @cached_property
    def values(self) -> Any:
        """The values of this file alone, in which a `$ref` is only a key."""
        return read_values(self.path, self.content)

    @cached_property
    def text(self) -> YamlText:
        try:
            return YamlText(self.content)
        except YAMLError as error:
            raise UnsafeEditError(f"its layout cannot be followed ({error}).") from None

    def is_pattern(self, position: int) -> bool:
        """Whether this entry of `config` is a match of a pattern."""
        return self._written.datasets[self.origins[position]].root != (
            self.config.datasets[position].root
        )

    def with_values(self, values: Any, path: Path | None = None) -> "MixtureFile":
        """This file changed to have these `values`, as it would read at `path`."""
        path = path or self.path
        return MixtureFile(path, patched(self.text, self.values, values, path))
