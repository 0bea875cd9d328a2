"""A mixture as another trainer's run gets it: bundle, stream, validation and checkpoints.

    OUTPUT_DIR/robomix/bundle, metrics.jsonl
    CHECKPOINT/robomix/bundle, launch.json

Nothing here knows a trainer or imports PyTorch.
"""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock
from numpy.typing import ArrayLike
from pydantic import BaseModel, ValidationError

from robomix.bundle import Bundle, fit, is_bundle
from robomix.config import MixtureSource, load_mixture
from robomix.errors import ConfigError, DataError, listing, warn
from robomix.export import warn_unless_fitted_for
from robomix.media import Size
from robomix.mixture import Mixture, RobotEntry
from robomix.storage import Json, atomic, read_json_object, reader_of
from robomix.stream import Batch, Stream, ValidationPass
from robomix.validation import BY_HEAD, Validation, append_metrics, rewind_metrics, validation_row

FOLDER = "robomix"
_RECORD = "launch.json"

# A policy that predicts no tokens never uses the tokenizer. So it is fitted briefly, with room for
# the alphabet of long chunks, and no length of tokens is worth a warning.
_IDLE_TOKENIZER = {"total_chunks": 5000, "vocab_size": 4096, "max_tokens": 2**31}

Measure = Callable[[Batch], Mapping[str, ArrayLike]]
"""From a batch of one dataset to each metric's value per sample."""


@dataclass(frozen=True)
class Request:
    """The arguments of `launch`."""

    mixture: MixtureSource | Mixture
    args: list[str]
    bundle: str | PathLike[str] | Bundle | None = None
    image_size: int | Size | None = None
    val_samples: int | None = None
    shuffle: str | None = None
    cache: str | None = None


@dataclass(frozen=True)
class Needs:
    """What a trainer's settings ask of the data."""

    trainer: str
    chunk_size: int
    # The trainer's names for the chunk size and the history, for messages.
    chunk_setting: str
    history: int = 1
    history_setting: str = "its history"
    # None where the trainer normalizes by itself, from the statistics.
    normalization: str | None = None
    # Whether the policy predicts the tokens of the bundle's tokenizer.
    uses_tokens: bool = False
    # Further arguments of `fit`.
    fit: Mapping[str, Any] = field(default_factory=dict)


class Record(BaseModel):
    """`launch.json`: where a checkpoint stands."""

    format_version: Literal[1] = 1
    # The optimizer's or the loop's steps that are done, as the trainer counts them.
    step: int
    image_size: Size
    stream: Json


class Saved(NamedTuple):
    record: Record
    bundle: Bundle


def read_checkpoint(checkpoint: Path) -> Saved:
    """What `Feed.save` left in a trainer's checkpoint."""
    path = checkpoint / FOLDER / _RECORD
    if not path.is_file():
        raise ConfigError(
            f"{checkpoint} has no {FOLDER}/{_RECORD}, so `robomix launch` did not finish writing "
            "it. Resume from a checkpoint that has, or start a new run from its weights."
        )
    stored = read_json_object(path)
    read = reader_of(stored.get("format_version"), {1: Record.model_validate}, str(path))
    try:
        return Saved(read(stored), Bundle.load(checkpoint / FOLDER / "bundle"))
    except ValidationError:
        raise DataError(f"{path} is damaged. Copy the checkpoint again.") from None


class Feed:
    """The data of one rank of one run. `checkpoint` is the one that the trainer resumes from.

    Attributes:
        step: that of the checkpoint, or 0.
        saved_image_size: that of the checkpoint, or None.
    """

    def __init__(
        self, request: Request, needs: Needs, output_dir: Path, checkpoint: Path | None = None
    ) -> None:
        self.folder, self._request = output_dir / FOLDER, request
        saved = read_checkpoint(checkpoint) if checkpoint else None
        self._record = saved.record if saved else None
        self.step = self._record.step if self._record else 0
        self.saved_image_size = self._record.image_size if self._record else None
        bundle = _given_bundle(request, saved.bundle if saved else None)
        self.mixture = _open(request, needs, bundle)
        self.bundle = self._keep_bundle(bundle, needs)
        _warn_about_bundle(self.bundle, needs)

    @property
    def tokenizer_folder(self) -> Path:
        return (self.folder / "bundle" / "tokenizer").resolve()

    def start(
        self,
        *,
        batch_size: int,
        seed: int,
        rank: int,
        world_size: int,
        workers: int,
        image_size: Size,
        max_per_dataset: int | None = None,
        **options: Any,
    ) -> Stream:
        """This rank's stream, at the first sample that the checkpoint has not seen.

        `batch_size` is that of one rank. It and `world_size` may differ from the checkpoint's.
        `max_per_dataset` is the trainer's own limit on validation, and `options` go to both passes.
        """
        self._image_size, self._is_main = image_size, rank == 0
        options |= {"rank": rank, "world_size": world_size, "workers": workers}
        options |= {
            "batch_size": batch_size,
            "image_size": image_size,
            "cache": self._request.cache,
        }
        saved = self._record.stream if self._record else {}
        shuffle = self._request.shuffle or saved.get("shuffle", "frames")
        self.stream = Stream(self.mixture, self.bundle, seed=seed, shuffle=shuffle, **options)
        if self._record:
            self.stream.load_state_dict(self._record.stream)
        self.stream.require_videos()
        options["max_per_dataset"] = self._request.val_samples or max_per_dataset
        self._held_out = ValidationPass(self.mixture, self.bundle, **options)
        if not self._held_out.samples:
            warn("The mixture holds out no episode, so nothing is validated (val_split_ratio).")
        # Every rank has to know how many batches the first has, which has the most.
        options["rank"] = 0
        self._of_first_rank = ValidationPass(self.mixture, self.bundle, **options).per_dataset()
        if self._is_main:
            rewind_metrics(self.folder, self.step)
        return self.stream

    def validate(
        self,
        step: int,
        measure: Measure,
        gather: Callable[[Any], Sequence[Any]] = lambda own: [own],
        *,
        per_sample: bool = True,
    ) -> dict[str, float]:
        """Measure the held-out samples, log the result, and return it under robomix's keys.

        All ranks call this, and `gather` gives each the sums of all. The result is empty if
        nothing is held out. Without `per_sample`, a batch's samples share one value, from which
        no standard error over episodes follows.
        """
        if not self._held_out.samples:
            return {}
        shares = self.mixture.shares_at(self.stream.position)
        own, merged = Validation(shares), Validation(shares)
        for batch, counts in self._validation_batches():
            metrics = measure(batch)
            if counts:
                own.add(
                    batch["dataset"], metrics, episodes=batch["episode"] if per_sample else None
                )
        for state in gather(own.state_dict()):
            merged.merge(state)
        row = validation_row(merged)
        if self._is_main:
            append_metrics(self.folder, {"step": step, **row})
            means = {k: v for k, v in merged.result().items() if BY_HEAD not in k}
            # All three trainers show what reaches the root logger.
            logging.info("step %d: %s", step, ", ".join(f"{k}={v:.4f}" for k, v in means.items()))
        return row

    def save(self, checkpoint: Path, step: int, position: int | None = None) -> None:
        """Add the bundle and the stream's place to a checkpoint. One rank calls this.

        A trainer that fetches ahead gives the `position` of the first sample that it has not used.
        """
        state = {**self.stream.state_dict(), **({} if position is None else {"position": position})}
        # A resumed run writes some checkpoints again.
        shutil.rmtree(own := checkpoint / FOLDER / "bundle", ignore_errors=True)
        shutil.copytree(self.folder / "bundle", own, copy_function=atomic.link)
        record = Record(step=step, image_size=self._image_size, stream=state)
        atomic.write_json(checkpoint / FOLDER / _RECORD, record.model_dump())

    def _validation_batches(self) -> Iterator[tuple[Batch, bool]]:
        """Batches of one dataset each, and whether they count.

        A sharded model runs only if every rank runs it, so a rank that is out of samples repeats
        one of the first rank's batches.
        """
        for name, own in self._held_out.per_dataset().items():
            yield from ((batch, True) for batch in own)
            first = self._of_first_rank[name]
            yield from ((batch, False) for batch in islice(first, len(first) - len(own)))

    def _keep_bundle(self, given: Bundle | None, needs: Needs) -> Bundle:
        """The run's bundle, which is then in its folder.

        The first rank to come fits it and the others read it. Ranks that share no folder fit one
        each, and those are equal, byte for byte.
        """
        folder = self.folder / "bundle"
        if given is not None:
            given.require_match(self.mixture)
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            kept = Bundle.load(folder) if is_bundle(folder) else None
            bundle = given or (kept if kept and _serves(kept, self.mixture, needs) else None)
            bundle = (bundle or _fit(self.mixture, needs)).for_training(self.mixture)
            if kept is None or _as_trained(kept) != _as_trained(bundle):
                bundle.save(folder)
        return bundle


def _given_bundle(request: Request, saved: Bundle | None) -> Bundle | None:
    given = request.bundle
    if given is not None and not isinstance(given, Bundle):
        given = Bundle.load(given)
    if given and saved and given.fingerprint != saved.fingerprint:
        raise ConfigError(
            "The checkpoint was trained with another bundle than the one given. Leave it out: a "
            "resumed run takes the checkpoint's."
        )
    return saved or given


def _open(request: Request, needs: Needs, bundle: Bundle | None) -> Mixture:
    """The mixture with the trainer's chunk size and history, unless it sets others itself."""
    source = request.mixture
    config = source.config if isinstance(source, Mixture) else load_mixture(source)
    settings = {
        "action_chunk": (needs.chunk_size, needs.chunk_setting),
        "n_obs_history": (needs.history, needs.history_setting),
    }
    for name, (value, setting) in settings.items():
        if name in config.model_fields_set and getattr(config, name) not in (None, value):
            raise ConfigError(
                f"The mixture has {name} {getattr(config, name)}, but {needs.trainer}'s {setting} "
                f"is {value}. Make them equal, or leave {name} out of the mixture."
            )
    if bundle and bundle.chunk_size != needs.chunk_size:
        raise ConfigError(
            f"The bundle has chunks of {bundle.chunk_size} steps, but {needs.trainer}'s "
            f"{needs.chunk_setting} is {needs.chunk_size}. Make them equal, or fit another bundle."
        )
    # A bundle may have been fitted with --seed, which decides the split.
    seed = (
        bundle.manifest.settings.seed if bundle and "seed" not in config.model_fields_set else None
    )
    # Always a history, so that batches have one shape.
    config = config.model_copy(update={"n_obs_history": needs.history})
    mixture = Mixture.open(config, needs.chunk_size, seed)
    if questions := [e.name for e in mixture.entries if not isinstance(e, RobotEntry)]:
        raise ConfigError(
            f"`robomix launch` cannot give {needs.trainer} the VQA rows of {listing(questions)}. "
            "Remove them from the mixture, or use `robomix train`."
        )
    return mixture


def _fit(mixture: Mixture, needs: Needs) -> Bundle:
    options: Json = {**needs.fit, **({} if needs.uses_tokens else _IDLE_TOKENIZER)}
    return fit(
        mixture,
        normalization=needs.normalization,
        profile=needs.trainer,
        exact_stats=True,
        **options,
    )


def _serves(bundle: Bundle, mixture: Mixture, needs: Needs) -> bool:
    """Whether a bundle in the run's folder is this run's, and not one of a start that failed."""
    is_alike = needs.normalization in (None, bundle.manifest.settings.normalization)
    return is_alike and bundle.manifest.mixture_fingerprint == mixture.fingerprint


def _as_trained(bundle: Bundle) -> object:
    return bundle.fingerprint, {name: d.cameras for name, d in bundle.manifest.datasets.items()}


def _warn_about_bundle(bundle: Bundle, needs: Needs) -> None:
    mode = bundle.manifest.settings.normalization
    if needs.normalization not in (None, mode):
        warn(
            f"The policy expects {needs.normalization} values and gets the bundle's {mode} ones. "
            f"To match it, fit with --normalization {needs.normalization}, or give no bundle."
        )
    elif needs.normalization is None and needs.uses_tokens:
        warn_unless_fitted_for(bundle, needs.trainer)
