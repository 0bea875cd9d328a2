"""A run's copy of its mixture, which stays as it was trained when the user edits the original.

LOGS/as_trained/mixture.json    an ordinary mixture file that works from any folder
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robomix.base.errors import ConfigError, listing, without_any_warning
from robomix.mixture import Mixture, RobotEntry, entry_names, portable_entry, portable_fields
from robomix.mixture.config import EntryConfig, MixtureConfig, document_text, load_mixture
from robomix.runs.folders import log_folder
from robomix.storage import Json, atomic

AS_TRAINED = "as_trained"
_COPY = "mixture.json"


def copy_mixture(folder: Path, mixture: Mixture) -> None:
    """Write the copy into a run's log `folder`. A mixture that holds Python objects has none."""
    path = folder / AS_TRAINED / _COPY
    configs = [e.written_config if isinstance(e, RobotEntry) else e.config for e in mixture.entries]
    if any(map(_holds_object, configs)):
        path.unlink(missing_ok=True)
        return
    shared = mixture.config.for_entries([entry.position for entry in mixture.entries])
    document = {
        "datasets": list(map(portable_entry, mixture.names, configs)),
        **shared.model_dump(exclude_unset=True, exclude={"datasets"}),
    }
    for fields in document["datasets"]:
        # robomix ignores these, and from Python they may be arrays.
        fields.pop("stats", None)
    atomic.write_text(path, document_text(document, path))


def find_mixture_copy(run: str | Path) -> Path | None:
    """The file of a run's copy of its mixture, or None if it has none."""
    path = log_folder(run) / AS_TRAINED / _COPY
    return path if path.is_file() else None


@contextmanager
def suggesting_mixture_copy(run: Path | None) -> Iterator[None]:
    """If the block finds that a mixture does not fit `run`, name the run's copy as a fix."""
    try:
        yield
    except ConfigError as error:
        if run and (copy := find_mixture_copy(run)):
            error.args = (
                f"{error}\nIf you have edited the mixture since this run started, give {copy} as "
                "the mixture. That is the run's own copy. To train on the edited one, start a new "
                "run or a fine-tune.",
            )
        raise


def read_mixture_copy(path: Path, trusted: MixtureConfig | None = None) -> MixtureConfig:
    """Load a run's copy of its mixture, unless opening it would import unknown code.

    Args:
        path: the copy's file.
        trusted: a mixture that the user has given. A run may have been downloaded, so its copy may
            import only the Python code that this one does. It also says where datasets have moved.
    """
    config = load_mixture_copy(path, trusted)
    given = trusted.datasets if trusted else []
    if untrusted := list(dict.fromkeys(_untrusted_code(config.datasets, given))):
        raise ConfigError(
            f"This run's mixture would import {listing(untrusted)}, and only a mixture that you "
            f"give may do that. If you trust its code, give {path} as the mixture."
        )
    return config


def load_mixture_copy(path: Path, current: MixtureConfig | None) -> MixtureConfig:
    """Load a run's copy of its mixture. The caller must check its Python code before opening it.

    A dataset that is no longer where the copy has it gets the root of its namesake in `current`.
    """
    with without_any_warning():
        config = load_mixture(path)
    given = current.datasets if current else []
    roots = {name: entry.root for name, entry in zip(entry_names(given), given, strict=True)}

    def located(name: str, entry: EntryConfig) -> EntryConfig:
        is_gone = entry.root and not entry.root.address and entry.root.find() is None
        if not (is_gone and roots.get(name)):
            return entry
        return entry.model_copy(update={"root": roots[name]})

    entries = list(map(located, entry_names(config.datasets), config.datasets))
    return config.model_copy(update={"datasets": entries})


def _holds_object(config: EntryConfig) -> bool:
    return config.dataset is not None or (config.source is not None and not config.source_class)


def _untrusted_code(entries: list[EntryConfig], trusted: list[EntryConfig]) -> Iterator[str]:
    known: list[Json] = [portable_fields(code) for entry in trusted for code in entry.python_code]
    for code in (code for entry in entries for code in entry.python_code):
        if code.model_dump(exclude_unset=True) not in known:
            yield code.name
