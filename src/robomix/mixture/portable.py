"""Writing an open mixture's entries as fields that work in a file in any folder."""

from pathlib import Path

from robomix.mixture.config import EntryConfig, PythonCode, base_name
from robomix.mixture.source_lookup import find_root
from robomix.mixture.user_code import portable_fields
from robomix.storage import Json


def portable_entry(name: str, config: EntryConfig) -> Json:
    """The fields of the opened entry `name`, with its recipe merged in and its paths absolute."""
    fields = config.model_dump(exclude_unset=True, exclude={"root"})
    if config.root is not None:
        fields["root"] = config.root.text if config.root.address else str(_absolute_root(config))
    if config.source_class:
        fields["source"] = portable_fields(config.source_class)
    if config.transforms:
        fields["transforms"] = [
            portable_fields(item) if isinstance(item, PythonCode) else written
            for item, written in zip(config.transforms, fields["transforms"], strict=True)
        ]
    if name != base_name(config):
        # A counter such as #1 would shift if an earlier namesake were removed.
        fields["name"] = name
    if mapping := config.data_features_name_mapping:
        fields["data_features_name_mapping"] = {
            role: columns[0] if len(columns) == 1 else columns for role, columns in mapping.items()
        }
    return fields


def absolute_with_name(path: Path) -> Path:
    """Make `path` absolute. Its last part is not resolved, because an entry is named after it."""
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def _absolute_root(config: EntryConfig) -> Path:
    assert config.root is not None
    find_root(config)  # This raises if the dataset is no longer where it was opened.
    return absolute_with_name(next(filter(Path.exists, map(Path, config.root.candidates()))))
