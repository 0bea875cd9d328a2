"""Writing a bundle for other programs. Each trainer's own files are in `integrations`."""

from robomix.integrations.export import hub
from robomix.integrations.export.output_folder import (
    Export,
    as_json,
    folder_names,
    read_files,
    tokenizer_files,
    write_export,
)
from robomix.integrations.export.trainers import IMAGENET, warn_unless_fitted_for, with_statistics

__all__ = [
    "IMAGENET",
    "Export",
    "as_json",
    "folder_names",
    "hub",
    "read_files",
    "tokenizer_files",
    "warn_unless_fitted_for",
    "with_statistics",
    "write_export",
]
