"""What happens around a trainer's script: grouping warnings, and cleaning up after a failure."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from robomix.base.errors import DataError, grouped_warnings, warn
from robomix.integrations.launching.request import Request
from robomix.reports.validation import read_metrics
from robomix.runs import FOLDER, read_spikes


@contextmanager
def launching(request: Request) -> Iterator[None]:
    """Run a trainer's script in this block.

    If the script fails before it has saved a checkpoint, a validation or a spike, its new output
    folder is removed. If it succeeds, any validation error is raised afterwards.
    """
    try:
        with grouped_warnings():
            yield
    except BaseException:
        # The trainers refuse an output folder that exists.
        for folder in request.output_dirs:
            with suppress(OSError, DataError):
                _remove_if_unused(folder)
        raise
    if request.validation_faults:
        raise DataError(
            "Training has finished and its checkpoints are complete, but validation failed. "
            + request.validation_faults[0]
        )


def _remove_if_unused(output_dir: Path) -> None:
    names = {path.name for path in output_dir.iterdir()}
    if names - {FOLDER} or read_metrics(output_dir / FOLDER):
        return
    if read_spikes(output_dir):
        warn(
            f"{output_dir} has no checkpoint, but it is kept because it records spikes of the "
            "loss. To run the same command again, remove that folder first."
        )
    else:
        shutil.rmtree(output_dir)
