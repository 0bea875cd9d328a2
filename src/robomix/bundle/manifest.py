"""What a bundle records about how, and from what, it was fitted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from robomix.bundle.recipe import Recipe
from robomix.mixture import Mixture, RobotEntry
from robomix.mixture.transforms import Delta
from robomix.sources.lerobot.statistics import Stored
from robomix.stats import Normalizer, Summary
from robomix.stats.summary import Floats


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Chunking(Record):
    """The mixture's settings that decide which values the statistics describe."""

    chunk_size: int
    action_freq: float | None
    vector_resample_strategy: str
    delta_stats_max_rows: int | None

    @classmethod
    def of(cls, mixture: Mixture) -> "Chunking":
        config = mixture.config
        return cls(
            chunk_size=mixture.chunk_size,
            action_freq=config.action_freq,
            vector_resample_strategy=config.vector_resample_strategy,
            delta_stats_max_rows=config.delta_stats_max_rows,
        )


class Settings(Record):
    """The arguments of `fit`, and the mixture's seed."""

    seed: int
    total_chunks: int
    vocab_size: int
    scale: float
    encoding: str
    normalization: str
    # The width that every chunk is padded to before it is tokenized, if any.
    action_dim: int | None
    max_tokens: int | None
    # The trainer that it was fitted for, and the files which that looks for beside the tokenizer.
    profile: str | None = None
    sidecars: dict[str, dict[str, Any]] = {}
    # What padding normalizes to in each dimension; empty where that is 0 throughout.
    padding: list[float] = []
    # The type that the tokenizer gets its chunks in.
    token_dtype: str = "float64"

    def token_input(self, normalized: Floats) -> NDArray[Any]:
        """Normalized chunks as the tokenizer takes them. It adds any padding of zeros itself."""
        if not self.padding:
            return np.asarray(normalized, self.token_dtype)
        padded = np.empty((*normalized.shape[:-1], len(self.padding)), self.token_dtype)
        padded[:] = self.padding
        padded[..., : normalized.shape[-1]] = normalized
        return padded


class Layout(Record):
    """How an entry's actions or state come from the stored columns."""

    columns: list[str]
    # For each column: the start and stop of the dimensions taken, and its whole width.
    spans: list[tuple[int, int, int]]
    # The width of those columns joined, and the dimensions kept of them (None for all).
    stored_width: int
    index: list[int] | None
    names: list[str] | None

    @property
    def is_plain(self) -> bool:
        """Whether it is one whole column, as stored."""
        whole = [(0, self.stored_width, self.stored_width)]
        return self.index is None and self.spans == whole


class Source(Record):
    """One robot entry of the mixture."""

    head: str
    robot_type: str
    control_mode: str
    repo_id: str | None
    # The Hub commit that the data came from.
    commit: str | None
    fps: float
    actions: Layout
    state: Layout
    cameras: dict[int, str]
    prompt: str | None
    response: str | None
    train_episodes: list[int]
    val_episodes: list[int]
    # A fingerprint of its actions and states.
    content: str

    @classmethod
    def of(cls, entry: RobotEntry) -> "Source":
        roles, hub = entry.frames.roles, entry.dataset.hub
        actions, state = (
            Layout(
                columns=[column.name for column in vector.columns],
                spans=[(column.start, column.stop, column.width) for column in vector.columns],
                stored_width=vector.joined_width,
                index=None if vector.keep is None else list(vector.keep),
                names=names,
            )
            for vector, names in (
                (roles.actions, entry.action_names),
                (roles.state, entry.state_names),
            )
        )
        return cls(
            head=entry.head,
            robot_type=entry.robot_type.strip(),
            control_mode=entry.control_mode.strip(),
            repo_id=entry.config.repo_id,
            commit=hub.commit if hub else None,
            fps=entry.dataset.fps,
            actions=actions,
            state=state,
            cameras=entry.cameras,
            prompt=roles.prompt,
            response=roles.response,
            train_episodes=entry.train.episodes.tolist(),
            val_episodes=entry.val.episodes.tolist(),
            content=entry.content_digest,
        )


class Manifest(Record):
    mixture_fingerprint: str
    chunking: Chunking
    settings: Settings
    datasets: dict[str, Source]
    # Name to reason, for the entries left out as broken.
    skipped: dict[str, str]
    recipe: Recipe


@dataclass(frozen=True)
class Head:
    """What the members of a head share. `stats` has "actions" and "state"."""

    stats: dict[str, Summary]
    actions: Normalizer
    state: Normalizer
    delta: Delta
    # By role, a profile's statistics, where they and not `stats` made the normalizer.
    trainer_stats: dict[str, Stored] = field(default_factory=dict)

    def stats_in_use(self, role: str) -> Summary:
        """The statistics behind the normalizer of "actions" or "state"."""
        return self.stats[role].overlaid(self.trainer_stats.get(role, {}))

    @property
    def action_dim(self) -> int:
        return len(self.actions.center)

    @property
    def state_dim(self) -> int:
        return len(self.state.center)

    @classmethod
    def from_json(
        cls, data: dict[str, Any], stats: dict[str, Any], trainer_stats: dict[str, Any]
    ) -> "Head":
        # The normalizers are stored, not derived again, so that no later rule can move them.
        return cls(
            stats={role: Summary.from_json(summary) for role, summary in stats.items()},
            actions=Normalizer.from_json(data["actions"]),
            state=Normalizer.from_json(data["state"]),
            delta=Delta(tuple((action, state) for action, state in data["delta"])),
            trainer_stats={
                role: {name: np.array(values, np.float64) for name, values in stored.items()}
                for role, stored in trainer_stats.items()
            },
        )

    def to_json(self) -> dict[str, Any]:
        """All but the statistics, which have a file of their own."""
        return {
            "actions": self.actions.to_json(),
            "state": self.state.to_json(),
            "delta": [list(pair) for pair in self.delta.pairs],
        }
