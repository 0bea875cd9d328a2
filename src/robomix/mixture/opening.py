"""From one item of `datasets` to an entry: find its data, choose its episodes and columns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robomix.config import EntryConfig, MixtureConfig
from robomix.errors import ConfigError, DataError, listing
from robomix.mixture.entries import RobotEntry, Timing, VqaEntry
from robomix.mixture.part import Part
from robomix.mixture.transforms import Delta
from robomix.sources.frames import Frames
from robomix.sources.lerobot.dataset import Dataset
from robomix.sources.roles import Roles, resolve_roles

if TYPE_CHECKING:
    from robomix.sources.vqa import VqaSource


@dataclass(frozen=True)
class Request:
    """An item of `datasets`, with its name and its place there."""

    name: str
    position: int
    config: EntryConfig


def find_root(config: EntryConfig) -> Path | None:
    """The entry's `root` as an absolute path, or None if it gives none."""
    if config.root is None:
        return None
    if found := config.root.find():
        return found
    tried = dict.fromkeys(str(Path(path).absolute()) for path in config.root.candidates())
    raise DataError(f"root does not exist; tried {listing(tried)}. Correct the path.")


def select_episodes(dataset: Dataset, config: EntryConfig) -> list[int]:
    """The ids that an entry asks for, sorted. Any that are in `dataset.faults` are included."""
    known = {*dataset.index.episodes, *dataset.faults}
    return _selection(config, known - set(dataset.index.unlisted), known)


def robot_entry(
    request: Request, dataset: Dataset, episodes: list[int], mixture: MixtureConfig
) -> RobotEntry:
    """The entry over `episodes`, none held out yet. Raises if one of them cannot be read."""
    config, info = request.config, dataset.index.info
    _require_readable(dataset, episodes)
    roles = resolve_roles(dataset.index, config)
    lengths = np.array(dataset.lengths(episodes), np.int64)
    whole = Part(np.array(episodes, np.int64), lengths, np.cumsum(lengths) - lengths)
    return RobotEntry(
        name=request.name,
        position=request.position,
        config=config,
        whole=whole,
        held_out=np.zeros(len(episodes), bool),
        frames=Frames(dataset, episodes, whole.frames, roles),
        robot_type=_tag(
            "robot_type", config.robot_type, info.robot_type, mixture.require_non_empty_robot_type
        ),
        control_mode=_tag(
            "control_mode",
            config.control_mode,
            info.control_mode,
            mixture.require_non_empty_control_mode,
        ),
        delta=_delta(config, roles),
        timing=Timing(
            chunk_size=mixture.action_chunk,
            action_freq=mixture.action_freq,
            strategy=mixture.vector_resample_strategy,
            history=mixture.n_obs_history or 1,
        ),
    )


def vqa_entry(request: Request) -> VqaEntry:
    """The entry over the selected rows, none held out yet."""
    config, source = request.config, _vqa_source(request)
    rows = np.arange(len(source))
    if config.episodes is not None or config.excluded_episodes:
        known = set(range(len(source)))
        rows = np.array(_selection(config, known, known), np.int64)
    whole = Part(episodes=rows, lengths=np.ones_like(rows), first_rows=rows)
    return VqaEntry(
        request.name, request.position, config, whole, np.zeros(len(rows), bool), source
    )


def _vqa_source(request: Request) -> "VqaSource":
    from robomix.sources.vqa import open_vqa, wrap_dataset

    config = request.config
    mapping = {role: names[0] for role, names in (config.data_features_name_mapping or {}).items()}
    if config.dataset is not None:
        return wrap_dataset(config.dataset, mapping, request.name)
    root = find_root(config)
    return open_vqa(config.vqa, root, mapping, revision=config.revision, name=request.name)


def _selection(config: EntryConfig, default: set[int], known: set[int]) -> list[int]:
    chosen = default if config.episodes is None else set(config.episodes)
    chosen = chosen - set(config.excluded_episodes or ())
    if absent := sorted(chosen - known):
        has = f"{len(known)}, from {min(known)} to {max(known)}" if known else "none"
        raise ConfigError(
            f'there is no episode {listing(absent)}; the dataset has {has}. Correct "episodes".'
        )
    return sorted(chosen)


def _require_readable(dataset: Dataset, episodes: list[int]) -> None:
    faults = dataset.faults
    if broken := [episode for episode in episodes if episode in faults]:
        raise DataError(
            f"episode {listing(broken)} cannot be read: {faults[broken[0]].message} To go on "
            'without them, list them under "excluded_episodes", or run `robomix check --write`.'
        )
    if not dataset.index.episodes:
        raise DataError(f"{dataset.root} holds no readable episode. Restore its data/ folder.")


def _tag(field: str, override: str | None, stored: str, required: bool) -> str:
    tag = stored if override is None else override
    if required and not tag.strip():
        raise ConfigError(
            f'{field} is empty, and require_non_empty_{field} is set. Give this entry a "{field}".'
        )
    return tag


def _delta(config: EntryConfig, roles: Roles) -> Delta:
    for action, state in (config.delta_action_state_map or {}).items():
        for role, dim, vector in (("action", action, roles.actions), ("state", state, roles.state)):
            if dim >= vector.joined_width:
                raise ConfigError(
                    f"delta_action_state_map uses {role} dimension {dim}, but there are "
                    f"{vector.joined_width}, counted from 0."
                )
    return Delta.of(config)
