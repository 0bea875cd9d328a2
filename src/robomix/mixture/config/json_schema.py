"""The JSON Schema of the mixture file, which lets editors complete and check one.

`make docs` generates it from the config models.
"""

from importlib.resources import files
from pathlib import Path

from robomix.storage import atomic

SCHEMA_FILE = "mixture.schema.json"
SCHEMA_TITLE = "A robomix mixture file"


def schema_text() -> str:
    return files(__package__).joinpath(SCHEMA_FILE).read_text(encoding="utf-8")


def save_schema(folder: Path) -> None:
    """Copy the schema into `folder`, so that editors find it offline and on other machines.

    An older copy is replaced, but another file of that name is left alone.
    """
    path = folder / SCHEMA_FILE
    if not path.exists() or (path.is_file() and SCHEMA_TITLE.encode() in path.read_bytes()):
        atomic.write_text(path, schema_text())
