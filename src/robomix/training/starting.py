"""`train`: check what was asked, then set up a new run, a fine-tune or a saved run."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch import nn

from robomix.base.errors import (
    TOKEN_WARNINGS,
    ConfigError,
    flush_warnings,
    grouped_warnings,
    listing,
    require_extra,
    warn,
    without_warnings,
)
from robomix.bundle import Bundle, fit
from robomix.mixture import Mixture
from robomix.mixture.config import MixtureSource, load_mixture
from robomix.reports.validation import METRICS_FILE, MetricsRow
from robomix.runs import mixture_address, recorded_for_run, suggesting_mixture_copy
from robomix.stream import ChangedPastError, Stream
from robomix.training import checkpoints, policies
from robomix.training.checkpoints import CheckpointRecord
from robomix.training.distributed import Ranks, make_accelerator
from robomix.training.fine_tuning import InitCheckpoint, freeze
from robomix.training.loop import Trainer, TrainingResult
from robomix.training.policies import FROM_PYTHON, Factory
from robomix.training.run_folder import RunFolder, read_whole
from robomix.training.run_mixture import open_mixture, require_same_features
from robomix.training.settings import TrainSettings, resolve_settings
from robomix.training.train_state import TrainState


def train(
    mixture: MixtureSource | Mixture,
    out: str | Path,
    *,
    config: str | Path | Mapping[str, Any] | None = None,
    bundle: str | Path | Bundle | None = None,
    policy: str | Mapping[str, Any] | nn.Module | Factory | None = None,
    init: str | Path | None = None,
    resume: bool = False,
    on_log: Callable[[MetricsRow], None] | None = None,
    **settings: Any,
) -> TrainingResult:
    """Train a policy on a mixture, and write its metrics and checkpoints to a folder.

    SIGTERM, SIGINT and SIGUSR1 first let the step finish and write a checkpoint. Then your own
    handler for the signal is called, or else `KeyboardInterrupt` or `SystemExit` is raised.

    >>> result = train("mixture.json", "run", steps=200, images=False)
    >>> result.metrics[-1]["Validation/L1 Loss"]

    Args:
        mixture: an open `Mixture`, or anything that `Mixture.open` takes.
        out: the run's folder.
        config: the training settings, as a file or a dict.
        bundle: a bundle of this mixture, or its folder. Without one, a new bundle is fitted, or the
            bundle of `init` is extended.
        policy: a type such as "pretrained", a `policy` section of the settings, or your own module
            or factory.
        init: a run whose best weights to start from, or one of its checkpoints. Its policy and
            image settings become the defaults.
        resume: continue from the last checkpoint in `out`, with its settings and its bundle.
        on_log: called in the main process with each row of metrics.jsonl.
        **settings: single settings, such as `steps=200`. They override those in `config`.

    Returns:
        A `TrainingResult` with the trained policy, its bundle and the logged metrics.

    Raises:
        ConfigError: if a setting is invalid, or `out` holds a run and `resume` is false.
        DataError: if a dataset cannot be read, or the loss is not finite.
    """
    folder = RunFolder(Path(out).expanduser())
    last_record = read_whole(folder.path, "last", checkpoints.read_record) if folder.last else None
    saved = last_record if resume else None
    start = _start(init, saved)
    run_settings, policy_source = _settings_and_policy(config, settings, policy, saved, start)
    for tracker in run_settings.trackers:
        require_extra(tracker, tracker)
    if run_settings.rollouts:
        require_extra("sim", "gymnasium")
        _require_trusted_tasks(
            run_settings, resolve_settings(config, settings) if saved else run_settings
        )
    accelerator = make_accelerator(run_settings)
    batch_size = _batch_size(run_settings, accelerator)
    with Ranks(accelerator) as ranks, ExitStack() as stack, grouped_warnings():
        # Before anything slow, so that a second trainer learns of the first at once.
        ranks.on_main(lambda: stack.enter_context(folder.locked()))
        ranks.on_main(lambda: _require_free_or_resumed(folder.path, last_record, resume))
        last = folder.last if saved else None
        given_bundle = _given_bundle(bundle, last, saved)
        with suggesting_mixture_copy(last):
            opened_mixture, run_settings = _open(mixture, run_settings, given_bundle, start)
            if saved:
                require_same_features(opened_mixture.features, saved.features)
            run_bundle = (
                given_bundle.for_training(opened_mixture)
                if given_bundle
                else ranks.on_main(partial(_fit, opened_mixture, start, run_settings))
            )
        earlier = start.record if start else saved
        stream = Stream(
            opened_mixture,
            run_bundle,
            batch_size,
            opened_mixture.seed,
            rank=accelerator.process_index,
            world_size=accelerator.num_processes,
            workers=run_settings.workers,
            image_size=run_settings.frame_size,
            # The policy still serves its ancestors' robots, with all of their cameras.
            min_cameras=earlier.cameras if earlier else 0,
            cache=run_settings.cache,
            shuffle=run_settings.shuffle,
        )
        stack.enter_context(stream)
        ranks.on_main(stream.require_videos)
        record = saved or CheckpointRecord(
            run_id=ranks.on_main(lambda: uuid.uuid4().hex),
            settings=run_settings,
            mixture=None,
            bundle_fingerprint=run_bundle.fingerprint,
            features=opened_mixture.features,
            cameras=stream.cameras,
            ancestors=start.lineage if start else [],
        )
        updates = {
            "settings": run_settings,
            "mixture": mixture_address(mixture),
            "features": opened_mixture.features,
        }
        record = record.model_copy(update=updates)
        torch.manual_seed(opened_mixture.seed)
        request = record.request(run_bundle, opened_mixture, last, start.parent if start else None)
        module = policies.build_policy(policy_source, request)
        policies.require_usable_features(module, opened_mixture.features)
        if request.type == FROM_PYTHON:
            record.equivalent_policy = policies.equivalent_type(policy_source, module, request)
        if start:
            start.load_into(module, request, allow_partial=run_settings.allow_partial)
        del start, request  # They hold a second copy of the weights.
        freeze(module, run_settings.freeze)
        # `TrainState` is the first to use the process group for gradients, whose timeout is short.
        ranks.wait_for_all()
        state = TrainState(module, run_settings.optimizer, accelerator)
        if last:
            with suggesting_mixture_copy(last):
                _restore_position(stream, record)
            state.restore(last, record)
        flush_warnings()
        return Trainer(
            folder=folder,
            record=record,
            mixture=opened_mixture,
            bundle=run_bundle,
            stream=stream,
            state=state,
            accelerator=accelerator,
            ranks=ranks,
            on_log=on_log,
        ).run()


def _start(init: str | Path | None, saved: CheckpointRecord | None) -> InitCheckpoint | None:
    """Read the checkpoint that `init` names, or return None if this is not a new fine-tune.

    A resumed run has its own weights. It may repeat the first call's `init`, but no other.
    """
    if init is None:
        return None
    path = Path(init).expanduser()
    if saved is None:
        return InitCheckpoint.read(path)
    parent = saved.ancestors[-1] if saved.ancestors else None
    if parent is None or (
        parent.path != str(path.absolute())
        and parent.run_id != read_whole(path, "last", checkpoints.read_record).run_id
    ):
        raise ConfigError(
            f"This run did not start from {path}. Resume without --init, or choose a new folder."
        )
    return None


def _fit(mixture: Mixture, start: InitCheckpoint | None, settings: TrainSettings) -> Bundle:
    # LeRobot's policies do not get the bundle's tokens here.
    is_tokenless = settings.policy.type.startswith("lerobot:")
    with without_warnings(*TOKEN_WARNINGS if is_tokenless else ()):
        # A bundle cannot be extended to another chunk size. `load_into` then lists what is lost.
        if start is None or start.parent.bundle.chunk_size != mixture.chunk_size:
            return fit(mixture)
        return fit(mixture, extend=start.parent.bundle).for_training(mixture)


def _require_free_or_resumed(run: Path, last: CheckpointRecord | None, resume: bool) -> None:
    if last and resume:
        return
    # A run that stopped before it saved any trained step may be started again.
    occupied = last.step > 0 if last else (run / METRICS_FILE).exists()
    if occupied:
        fix = "Add --resume to continue it, or choose" if last else "Choose"
        raise ConfigError(f"{run} already holds a run. {fix} another folder.")
    if resume:
        warn(f"{run} has no checkpoint to resume from, so training starts at step 0.")


def _settings_and_policy(
    config: str | Path | Mapping[str, Any] | None,
    overrides: dict[str, Any],
    policy: str | Mapping[str, Any] | nn.Module | Factory | None,
    saved: CheckpointRecord | None,
    start: InitCheckpoint | None,
) -> tuple[TrainSettings, nn.Module | Factory]:
    if isinstance(policy, str) and saved and saved.settings.policy.type == FROM_PYTHON:
        # The name stands for the object that the run was started with, not for another type.
        named = saved.equivalent_policy or saved.settings.policy
        policy = policies.find_factory(policy, named.options)
    if isinstance(policy, str | Mapping):
        overrides = overrides | {"policy": {"type": policy} if isinstance(policy, str) else policy}
        policy = None
    elif policy is not None and saved is None:
        overrides = overrides | {"policy": {"type": FROM_PYTHON}}
    inherited = None
    if start:
        asked = resolve_settings(config, overrides).policy
        inherited = start.settings_for(asked.type if "type" in asked.model_fields_set else None)
    settings = resolve_settings(config, overrides, saved.settings if saved else None, inherited)
    if policy is not None:
        return settings, policy
    kind = settings.policy.type
    if policies.is_user_code(kind) and resolve_settings(config, overrides).policy.type != kind:
        raise ConfigError(
            f"{'Fine-tuning' if start else 'Resuming'} would import and call {kind!r}, which only "
            "the checkpoint names. If you trust that code, name it again with --policy or --config."
        )
    return settings, policies.find_factory(kind, settings.policy.options)


def _require_trusted_tasks(settings: TrainSettings, asked: TrainSettings) -> None:
    """Raise if only the checkpoint, which may be a download, names environments to import."""
    tasks = settings.rollouts.tasks if settings.rollouts else []
    importing = [task["env"] for task in tasks if ":" in str(task.get("env"))]
    if importing and asked.rollouts is None:
        raise ConfigError(
            f"Resuming would import the modules of {listing(importing)}, which only the checkpoint "
            "names. If you trust that code, give the tasks again with --rollouts or --config."
        )


def _given_bundle(
    bundle: str | Path | Bundle | None, last: Path | None, saved: CheckpointRecord | None
) -> Bundle | None:
    given = Bundle.load(bundle) if isinstance(bundle, str | Path) else bundle
    if last is None or saved is None:
        return given
    if given and given.fingerprint != saved.bundle_fingerprint:
        raise ConfigError("This run was trained with another bundle. Resume without --bundle.")
    return checkpoints.read_bundle(last, saved)


def _open(
    source: MixtureSource | Mixture,
    settings: TrainSettings,
    bundle: Bundle | None,
    start: InitCheckpoint | None,
) -> tuple[Mixture, TrainSettings]:
    """Open the mixture, and fill in the default settings that a resumed run must keep."""
    asked = settings.model_dump(include={"chunk_size", "seed"}, exclude_none=True)
    if bundle:
        fitted = {"chunk_size": bundle.chunk_size, "seed": bundle.manifest.settings.seed}
        settings = settings.model_copy(update=fitted | asked)
    elif start:
        inherited = start.record.settings.model_dump(include={"chunk_size", "seed"})
        settings = settings.model_copy(update=inherited | asked)
        if not isinstance(source, Mixture):
            source = load_mixture(source)
            for field, key in (("action_chunk", "chunk_size"), ("seed", "seed")):
                stated = getattr(source, field) if field in source.model_fields_set else None
                if key not in asked and stated not in (None, inherited[key]):
                    warn(
                        f"The mixture's {field} is {stated}, but the fine-tune keeps its parent's "
                        f"{inherited[key]}. To change it, pass --{key.replace('_', '-')} {stated}."
                    )
    parent, ancestors = (start.parent.bundle, start.lineage) if start else (None, [])
    mixture = open_mixture(source, settings, recorded_for_run(bundle, parent, ancestors))
    actual = {"chunk_size": mixture.chunk_size, "seed": mixture.seed}
    for key, value in asked.items():
        if value != actual[key]:
            raise ConfigError(
                f"{key} is {value}, but the Mixture was opened with {actual[key]}. Leave out "
                f"{key}, or pass it to Mixture.open."
            )
    size = {"image_size": list(settings.frame_size)} if settings.frame_size else {}
    return mixture, settings.model_copy(update=actual | size)


def _batch_size(settings: TrainSettings, accelerator: Accelerator) -> int:
    processes, accumulated = accelerator.num_processes, accelerator.gradient_accumulation_steps
    size, rest = divmod(settings.batch_size, processes * accumulated)
    if rest:
        raise ConfigError(
            f"batch_size {settings.batch_size} is split over {processes} process(es) with "
            f"accumulation {accumulated}, so it must be a multiple of {processes * accumulated}."
        )
    return size


def _restore_position(stream: Stream, record: CheckpointRecord) -> None:
    try:
        stream.load_state_dict(record.stream)
    except ChangedPastError as error:
        raise ConfigError(f"Cannot resume. {error}") from error
    except ConfigError as error:
        raise ConfigError(
            "Cannot resume: the mixture's weights, VQA entries, cameras, features or prompts have "
            "changed since the checkpoint. Restore them, or fine-tune into a new folder with "
            "--init. To change the weights from here on, add a stage: "
            f'"from": {record.stream["position"]}.'
        ) from error
