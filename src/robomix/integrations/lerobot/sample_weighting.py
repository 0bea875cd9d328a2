"""The weight of each training sample: its `loss_weight`, times LeRobot's `--sample_weighting`.

LeRobot's weighters know one dataset. So each entry gets a weighter of its own, which LeRobot builds
from that dataset's progress table.
"""

import glob
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
from lerobot.policies.factory import get_policy_class
from lerobot.rewards.factory import get_reward_model_class
from numpy.typing import NDArray
from torch import Tensor

from robomix.base.errors import ConfigError, DataError
from robomix.integrations.launching import Hooks
from robomix.integrations.lerobot.loss_weights import WeightedLoss, weight_problems
from robomix.integrations.lerobot.numbering import Numbering
from robomix.mixture import Mixture, RobotEntry, dataset_files
from robomix.sources import innermost
from robomix.storage import AnyPath

Call = Callable[..., Any]


def weighting_problems(cfg: Any, mixture: Mixture) -> Iterator[str]:
    """Yield a message for each reason why the run's samples cannot get their weights."""
    config = cfg.sample_weighting
    if config or mixture.has_loss_weights:
        kind = cfg.trainable_config.type
        find_class = get_reward_model_class if cfg.reward_model else get_policy_class
        yield from weight_problems(kind, find_class(kind))
    if config and config.type == "rabc" and _reads_scores(config):
        if not (config.score_name and config.signal_name):
            yield "RA-BC needs --sample_weighting.score_name and --sample_weighting.signal_name."
            return
    elif config and config.type == "rabc" and config.progress_path and len(mixture.robots) > 1:
        yield (
            "--sample_weighting.progress_path names one table, but each dataset needs its own. "
            "Leave it out, and put a sarm_progress.parquet in each dataset's folder."
        )
    table = _table_name(config) if config else None
    for entry in mixture.robots:
        if table and not _find(table, entry):
            yield (
                f"{entry.name}: RA-BC needs {table} in the dataset's folder. Score this dataset "
                "with your reward model, or remove it from the mixture."
            )


class Weighting:
    """Puts the weights of a run's training samples into the loss, for as long as `hooks` last."""

    def __init__(self, hooks: Hooks, cfg: Any, mixture: Mixture) -> None:
        self._hooks, self._cfg, self._mixture = hooks, cfg, mixture
        self._is_needed = bool(cfg.sample_weighting) or mixture.has_loss_weights
        self._weighters: dict[str, Any] = {}
        # The weights of the latest training batch, until its loss has taken them.
        self._pending: Tensor | None = None
        self._latest: Tensor | None = None

    def attach(self, network: Any) -> None:
        """Make the loss that `network` returns for a training batch the weighted one."""
        if not self._is_needed:
            return
        loss, forward = WeightedLoss(self._hooks, network), network.forward

        def weighted(batch: dict[str, Any]) -> tuple[Tensor, Any]:
            weights, self._pending = self._pending, None
            if weights is None:
                return forward(batch)
            losses, outputs = loss.sample_losses(forward, batch, weights)
            logged = {"sample_weight_mean": weights.mean().item()}
            return (losses * weights).mean(), (outputs or {}) | logged

        self._hooks.set(network, "forward", weighted)

    def with_weighters(self, call: Call) -> "Weighting":
        """Build each entry's weighter with `call`, the script's call of `make_sample_weighter`."""
        self._numbering = Numbering(self._mixture)
        for entry in self._mixture.robots:
            try:
                self._weighters[entry.name] = _weighter_of(call, self._cfg, entry, self._numbering)
            except (ValueError, TypeError, OSError) as error:
                message = f"{entry.name}: LeRobot cannot weight its samples: {error}"
                raise ConfigError(message, dataset=entry.name) from error
        return self

    def get_stats(self) -> dict[str, Any]:
        """What LeRobot logs about its weighter, for each entry."""
        return {
            f"{name}/{key}": value
            for name, weighter in self._weighters.items()
            for key, value in weighter.get_stats().items()
        }

    def expect(self, batch: Mapping[str, Any], device: torch.device) -> Mapping[str, Any]:
        """Work out the weights of the training batch whose loss is computed next, and return it."""
        if not self._is_needed:
            return batch
        weights = batch.get("loss_weight", np.ones(len(batch["dataset"])))
        if self._cfg.sample_weighting:
            self._hooks.require_called("make_sample_weighter")
            weights = weights * self._lerobot_weights(batch)
        self._pending = self._latest = torch.as_tensor(weights, dtype=torch.float32, device=device)
        return batch

    def weighted(self, losses: dict[str, Tensor]) -> dict[str, Tensor]:
        """The `(batch,)` losses of the latest training batch, each times its sample's weight."""
        weights = 1 if self._latest is None else self._latest
        return {name: values * weights for name, values in losses.items()}

    def require_applied(self) -> None:
        if self._pending is not None:
            raise self._hooks.moved("its script no longer calls the policy for its loss")

    def _lerobot_weights(self, batch: Mapping[str, Any]) -> NDArray[np.float64]:
        config, weights = self._cfg.sample_weighting, np.ones(len(batch["dataset"]))
        # LeRobot 0.6 scales the weights of each call to a mean of 1, which must span all entries.
        is_per_batch = not _reads_scores(config)
        # A VQA row has no actions. It travels under a robot's name, but keeps a weight of 1.
        has_actions = ~batch["action_is_pad"].all(axis=1)
        for name in set(np.array(batch["dataset"])[has_actions].tolist()):
            rows = has_actions & np.equal(batch["dataset"], name)
            index = self._numbering.stored_index(name, batch["episode"][rows], batch["frame"][rows])
            found, stats = self._weighters[name].compute_batch_weights(
                {"index": torch.from_numpy(index)}
            )
            weights[rows] = found.numpy() * (stats["mean_weight"] if is_per_batch else 1)
        if is_per_batch:
            weights *= len(weights) / (weights.sum() + config.epsilon)
        return weights


def _reads_scores(config: Any) -> bool:
    """Whether the config is that of LeRobot 0.7, which reads scores, rather than of 0.6."""
    return hasattr(config, "score_name")


def _table_name(config: Any) -> str | None:
    """The path of the table that the weighter reads from each dataset's folder, if it reads one."""
    if config.type != "rabc":
        return None
    if _reads_scores(config):
        return f"scores/{config.score_name}.parquet"
    return None if config.progress_path else "sarm_progress.parquet"


def _find(name: str, entry: RobotEntry) -> AnyPath | None:
    return next(iter(dataset_files(glob.escape(name), entry.config, entry.info)), None)


def _weighter_of(make: Call, cfg: Any, entry: RobotEntry, numbering: Numbering) -> Any:
    config, policy = cfg.sample_weighting, cfg.trainable_config
    steps = getattr(policy, "chunk_size", None) or len(policy.action_delta_indices or ())
    # A table counts recorded frames, and a chunk counts steps at `action_freq`.
    rate = entry.pipeline.resample.action_freq
    frames = max(1, round(steps * entry.known_fps("action_freq") / rate)) if rate else steps
    arguments = {
        "policy": SimpleNamespace(config=SimpleNamespace(chunk_size=frames or None)),
        "device": torch.device("cpu"),
    }
    name = _table_name(config)
    table = _find(name, entry) if name else None
    if not (name and table):
        return make(**arguments)
    # LeRobot reads only local files, and the dataset may be in a bucket.
    with tempfile.TemporaryDirectory() as root:
        copy = Path(root, name)
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(table.read_bytes())
        if _reads_scores(config):
            return make(**arguments, dataset=_scored_dataset(entry, Path(root), copy, numbering))
        return make(**arguments, dataset_root=root)


def _scored_dataset(
    entry: RobotEntry, root: Path, table: Path, numbering: Numbering
) -> SimpleNamespace:
    """What LeRobot reads of a dataset to load its scores, and to check that they still fit it."""
    info = _find("meta/info.json", entry)
    if info is None:
        raise DataError(
            f"{entry.name}: RA-BC needs a LeRobot dataset. Convert this one with `robomix merge`, "
            "or weight its frames with join and loss_weight.",
            dataset=entry.name,
        )
    totals = json.loads(info.read_bytes())
    lengths = innermost(entry.source).info.lengths
    selected = entry.whole.episodes
    first_rows = numbering.stored_index(entry.name, selected, np.zeros_like(selected))
    episodes = {
        episode: {"dataset_from_index": first, "dataset_to_index": first + lengths[episode]}
        for episode, first in zip(selected.tolist(), first_rows.tolist(), strict=True)
    }
    scored = (pq.read_schema(table).metadata or {}).get(b"lerobot.scores.dataset", "{}")
    return SimpleNamespace(
        root=root,
        # A mixture may name a dataset as it likes. The table lies in the dataset's own folder.
        repo_id=json.loads(scored).get("repo_id"),
        episodes=[*episodes],
        meta=SimpleNamespace(
            total_episodes=totals["total_episodes"],
            total_frames=totals["total_frames"],
            episodes=episodes,
        ),
    )
