"""Finding the folder in which a run keeps its logs and its bundle, whichever trainer made it."""

from pathlib import Path

from robomix.base.errors import ConfigError
from robomix.reports.validation import METRICS_FILE
from robomix.runs.launched import BUNDLE, FOLDER
from robomix.storage import atomic


def log_folder(run: str | Path) -> Path:
    """The folder of a run's logs: the run's own, or `RUN/robomix` for a run of `launch`.

    `run` may also be one of the run's checkpoints. A checkpoint that was copied out of its run
    stands for the run itself.
    """
    path = Path(run).expanduser().absolute()
    if not path.is_dir():
        raise ConfigError(
            f"{run} is not a folder. Give the output folder of `robomix train`, or of "
            "`robomix launch lerobot`."
        )
    holders = [folder.parent for folder in path.parents if folder.name == "checkpoints"]
    candidates = (folder for top in (path, *holders[:1]) for folder in (top / FOLDER, top))
    return next((folder for folder in candidates if (folder / METRICS_FILE).is_file()), path)


def bundle_folder(run: str | Path) -> Path | None:
    """The folder of a run's bundle, or None if the run has saved none yet.

    A launched run has its bundle beside its logs, and `train` has it in each checkpoint.
    """
    logs = log_folder(run)
    holders = (atomic.newest_folder(logs / "checkpoints", "last"), logs, logs / FOLDER)
    return next((h / BUNDLE for h in holders if h and (h / BUNDLE).is_dir()), None)
