"""Writing an open mixture's entries as fields that work in a file in any folder."""

from pathlib import Path

from robomix.mixture.config import EntryConfig, PythonCode, base_name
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


def _absolute_root(config: EntryConfig) -> Path:
    """The entry's absolute root. Its last part is not resolved, as it may be the entry's name."""
    assert config.root is not None
    path = next(path for path in map(Path, config.root.candidates()) if path.exists())
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name
