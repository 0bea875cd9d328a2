"""`compare`: read each run, and list what differs in how they were set up."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from typing_extensions import TypedDict

from robomix.base.errors import ConfigError, RobomixError, warn
from robomix.bundle import Bundle
from robomix.reports.html import require_replaceable, write_report
from robomix.reports.validation import read_metrics
from robomix.runs import FOLDER, find_launched
from robomix.storage import Json, digest
from robomix.tools.compare.pairing import ComparedRun, Run, beside
from robomix.training import (
    Checkpoint,
    TrainSettings,
    ValidationRecord,
    load_checkpoint,
    policy_options,
    read_bundle,
    read_record,
    read_validation,
    read_whole,
    validate,
)

_MOST_RUNS = 64


class Differing(TypedDict):
    """A setting that is not the same in all runs, with its value in each; None where absent."""

    part: Literal["settings", "mixture", "bundle"]
    key: str
    values: list[Any]


class RunComparison(TypedDict):
    """What `robomix compare --json` prints."""

    runs: list[ComparedRun]
    differing: list[Differing]


def compare(
    runs: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str] | None = None,
    *,
    which: Literal["best", "last"] = "best",
    trust_factory: bool = False,
) -> RunComparison:
    """Compare training runs with the first one, on the episodes that both were validated on.

    The metrics come from each checkpoint's stored validation, so the datasets are needed only for a
    checkpoint that has none. A run of `robomix launch lerobot` is always validated now. Metrics
    that mean different things in two runs are left out, with a warning.

    >>> comparison = robomix.compare(["run", "wider"], "compare.html")
    >>> comparison["runs"][1]["validation"][0]["difference"]

    Args:
        runs: from 2 to 64 run folders or checkpoint folders. The first is the reference.
        out: an `.html` file to write the report page to, if any.
        which: the checkpoint to take from a run folder, "best" or "last".
        trust_factory: as for `load_checkpoint`.

    Returns:
        What `robomix compare --json` prints. "runs" has each run's paired differences from the
            first, and "differing" has the settings that are not the same in all runs.
    """
    if isinstance(runs, str | os.PathLike) or not 2 <= len(runs) <= _MOST_RUNS:
        raise ConfigError(f"compare takes from 2 to {_MOST_RUNS} runs.")
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"The page needs a name that ends in .html, not {os.fspath(out)!r}.")
    if out is not None:
        require_replaceable(Path(out).expanduser())
    paths = [Path(run).expanduser() for run in runs]
    read = [
        _read(path, name, which, trust_factory)
        for path, name in zip(paths, _names(paths), strict=True)
    ]
    comparison = RunComparison(
        runs=[beside(read[0], run) for run in read], differing=list(_differing(read))
    )
    for run in comparison["runs"]:
        for sentence in run["warnings"]:
            warn(f"{run['name']}: {sentence}")
    if out is not None:
        write_report(Path(out).expanduser(), title="Comparison", comparison=comparison)
    return comparison


def _names(paths: Sequence[Path]) -> list[str]:
    """The fewest last parts of the paths that tell them apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100  (keeps links)
    for count in range(1, max(map(len, parts))):
        names = ["/".join(path_parts[-count:]) for path_parts in parts]
        if len(set(names)) == len(set(parts)):
            break
    return [name if names.count(name) == 1 else f"{name}#{n}" for n, name in enumerate(names)]


def _read(path: Path, name: str, which: Literal["best", "last"], is_trusted: bool) -> Run:
    if launched := find_launched(path):
        # A launch's own validation has no figures by episode, which pairing needs.
        checkpoint = load_checkpoint(launched, trust_factory=is_trusted)
        is_in_run = launched.parent.name == "checkpoints"
        return Run(
            name=name,
            folder=path,
            settings=checkpoint.settings,
            bundle=checkpoint.bundle,
            features=checkpoint.features,
            validated=_validated(checkpoint, checkpoint.step, checkpoint.settings.val_samples),
            metrics=read_metrics(launched.parents[1] / FOLDER) if is_in_run else [],
        )

    def read(folder: Path) -> Run:
        record = read_record(folder)
        is_in_run = folder.parent.name == "checkpoints"
        return Run(
            name=name,
            folder=path,
            settings=record.settings,
            bundle=read_bundle(folder, record),
            features=record.features,
            validated=read_validation(folder)
            or _validated(folder, record.step, record.settings.val_samples),
            metrics=read_metrics(folder.parents[1]) if is_in_run else [],
        )

    return read_whole(path, which, read)


def _validated(run: Path | Checkpoint, step: int, samples: int | None) -> ValidationRecord:
    try:
        return validate(run, max_per_dataset=samples).record(step)
    except RobomixError as error:
        folder = run if isinstance(run, Path) else run.folder
        raise type(error)(
            f"{folder} has no stored validation, and cannot be validated now. {error}"
        ) from error


def _differing(runs: Sequence[Run]) -> Iterator[Differing]:
    parts: dict[Any, list[Json]] = {
        "settings": [_settings(run.settings) for run in runs],
        "mixture": [_mixture(run.validated["mixture"]) for run in runs],
        "bundle": [_bundle(run.bundle) for run in runs],
    }
    for part, documents in parts.items():
        flat = [dict(_flattened(document)) for document in documents]
        for key in dict.fromkeys(key for flattened in flat for key in flattened):
            values = [flattened.get(key) for flattened in flat]
            if any(value != values[0] for value in values):
                yield Differing(part=part, key=key, values=values)


def _settings(settings: TrainSettings) -> Json:
    written = settings.model_dump(mode="json")
    written["policy"]["options"] = policy_options(settings.policy) | written["policy"]["options"]
    return written


def _mixture(record: Json) -> Json:
    entries = {e["name"]: {"share": round(e["share"], 6), **e["fields"]} for e in record["entries"]}
    return {**record["fields"], "datasets": entries}


def _bundle(bundle: Bundle) -> Json:
    manifest = bundle.manifest
    return {
        **manifest.chunking.model_dump(mode="json"),
        **manifest.settings.model_dump(mode="json"),
        "tokenizer": bundle.tokenizer.fingerprint[:12],
        "statistics": {
            key: digest(normalization)[:12] for key, normalization in bundle.normalization.items()
        },
        "datasets": {
            name: {"content": dataset.content[:12], "val_episodes": dataset.val_episodes}
            for name, dataset in manifest.datasets.items()
        },
    }


def _flattened(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
