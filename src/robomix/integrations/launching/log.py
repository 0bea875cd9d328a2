import json
from pathlib import Path
from typing import Any

from robomix.storage import atomic
from robomix.validation import Validation, error_key


class MetricsFile:
    def __init__(self, run: Path, step: int) -> None:
        self._path = run / "metrics.jsonl"
        lines = self._path.read_text().split("\n")[:-1] if self._path.is_file() else []
        atomic.write_text(
            self._path, "".join(f"{x}\n" for x in lines if json.loads(x)["step"] <= step)
        )

    def write(self, row: dict[str, Any]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")


def validation_row(validation: Validation) -> dict[str, float]:
    errors = {error_key(key): error for key, error in validation.standard_errors().items()}
    return validation.result() | errors
