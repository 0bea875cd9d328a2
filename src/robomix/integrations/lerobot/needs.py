"""What a LeRobot policy's config asks of the data."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from lerobot.processor import RelativeActionsProcessorStep

from robomix.base.errors import ConfigError, listing
from robomix.bundle import Bundle
from robomix.integrations.launching import Needs
from robomix.integrations.lerobot.padding import cannot_train, padding_problems
from robomix.integrations.lerobot.steps import is_relative
from robomix.integrations.lerobot.tokenizer import takes_our_tokenizer
from robomix.mixture import Mixture, RobotEntry
from robomix.mixture.config import EntryConfig, MixtureConfig
from robomix.transforms import MODES

_MODES = {"MEAN_STD": "mean_std", "MIN_MAX": "min_max", "QUANTILES": "quantile"}
# These types make actions relative in their processors. Other types do it in their own ways.
_RELATIVE_BY_PROCESSOR = ("pi0", "pi05", "pi0_fast")


def needs_of(config: Any) -> Needs:
    """Work out what a policy's config needs. Raises if the stream cannot make its samples."""
    actions, history = config.action_delta_indices, config.observation_delta_indices or [0]
    by_kind = [
        getattr(config, f"{kind}_observation_delta_indices", None) for kind in ("image", "state")
    ]
    wants = {
        "actions that are not one consecutive chunk around the frame": not _is_consecutive(actions)
        or 0 not in actions,
        "observations other than the latest ones": not _is_consecutive(history)
        or history[-1] != 0
        or any(steps not in (None, history) for steps in by_kind),
        "rewards": config.reward_delta_indices is not None,
    }
    if extra := [what for what, wanted in wants.items() if wanted]:
        raise ConfigError(
            f"With these settings LeRobot's {config.type} needs {listing(extra)}, which the stream "
            "does not give. Change them, or train it on the result of `robomix merge`."
        )
    length = "horizon" if hasattr(config, "horizon") else "chunk_size"
    return Needs(
        trainer="lerobot",
        chunk_size=len(actions),
        chunk_setting=f"--policy.{length}",
        first_action=actions[0],
        history=len(history),
        history_setting="--policy.n_obs_steps",
        normalization=_normalization(config),
        uses_tokens=takes_our_tokenizer(config),
        rewritten=partial(_with_relative_actions, config),
        cannot_train=partial(cannot_train, config),
        problems=partial(_problems, config),
    )


def without_dropped_frames(config: Any, mixture: Mixture) -> Mixture:
    """`mixture` without the frames at each end of an episode that the policy does not train on."""
    first, last = (getattr(config, f"drop_n_{end}_frames", 0) or 0 for end in ("first", "last"))
    return mixture.without_edge_frames(first, last)


def widen_clipping(config: Any, bundle: Bundle) -> None:
    """Widen diffusion's clipping range of ±1, which only suits min_max normalization."""
    bound = MODES[bundle.manifest.settings.normalization]
    if getattr(config, "clip_sample", False) and bound > 1:
        config.clip_sample_range = max(config.clip_sample_range, bound)


def _problems(config: Any, mixture: Mixture) -> Iterator[str]:
    yield from padding_problems(config, mixture)
    relative = [entry.name for entry in mixture.robots if is_relative(entry.pipeline)]
    if relative and getattr(config, "temporal_ensemble_coeff", None) is not None:
        yield (
            f"{listing(relative)}: temporal ensembling would average actions that are relative "
            "to different states. Leave out temporal_ensemble_coeff, or use absolute actions."
        )
    if config.type == "pi0_fast" and config.n_action_steps != config.chunk_size:
        yield (
            "LeRobot's pi0_fast decodes wrong actions unless n_action_steps equals chunk_size. "
            "Make them equal."
        )


def _with_relative_actions(config: Any, mixture: Mixture) -> MixtureConfig | None:
    """For `use_relative_actions`: the mixture with relative actions in every entry."""
    if not getattr(config, "use_relative_actions", False):
        return None
    if config.type not in _RELATIVE_BY_PROCESSOR:
        raise ConfigError(
            f"robomix cannot follow the relative actions of LeRobot's {config.type}. Pass "
            "--policy.use_relative_actions=false, and choose relative actions in the mixture."
        )
    absolute = [entry for entry in mixture.robots if not is_relative(entry.pipeline)]
    if not absolute:
        return None
    datasets = list(mixture.config.datasets)
    space = mixture.config.action_space
    for entry in absolute:
        if entry.config.has_groups:
            space = space.model_copy(update={"relative": True})
        else:
            datasets[entry.position] = _with_deltas(entry, config.relative_exclude_joints)
    return mixture.config.model_copy(update={"datasets": datasets, "action_space": space})


def _with_deltas(entry: RobotEntry, excluded: list[str]) -> EntryConfig:
    """Give an entry delta actions. Dimensions are paired by name, or else by their order."""
    names = entry.kept_names("actions")
    state_names = entry.kept_names("state") or []
    mask = RelativeActionsProcessorStep(True, excluded, names)._build_mask(entry.action_dim)
    pairs = {dim: dim for dim, is_wanted in enumerate(mask) if is_wanted}
    if names and all(state_names.count(names[dim]) == 1 for dim in pairs):
        pairs = {dim: state_names.index(names[dim]) for dim in pairs}
    if max(pairs.values(), default=-1) >= entry.state_dim:
        raise ConfigError(
            f"{entry.name}: the policy has relative actions, but there are {entry.action_dim} "
            f"action dimensions and only {entry.state_dim} state dimensions. Pair them with the "
            'entry\'s "delta_action_state_map", or pass --policy.use_relative_actions=false.',
            dataset=entry.name,
        )
    actions = entry.config.action_index or range(entry.action_dim)
    state = entry.config.state_index or range(entry.state_dim)
    stored = {actions[action]: state[origin] for action, origin in pairs.items()}
    fields = {"use_delta_joint_actions": bool(stored), "delta_action_state_map": stored or None}
    return entry.config.model_copy(update=fields)


def _is_consecutive(steps: list[int] | None) -> bool:
    return bool(steps) and steps is not None and list(steps) == list(range(steps[0], steps[-1] + 1))


def _normalization(config: Any) -> str:
    mapping = config.normalization_mapping
    modes = {getattr(mapping.get(kind), "value", "IDENTITY") for kind in ("STATE", "ACTION")}
    if len(modes) > 1 or not modes <= _MODES.keys():
        raise ConfigError(
            f"LeRobot's {config.type} normalizes with {listing(sorted(modes))}, but robomix needs "
            f"one mode for both the state and the actions, out of {listing(_MODES)}. Choose one "
            "in --policy.normalization_mapping."
        )
    return _MODES[modes.pop()]
