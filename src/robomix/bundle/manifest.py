"""What a bundle records about how, and from what, it was fitted."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from robomix.mixture import Mixture, RobotEntry
from robomix.mixture.transforms import Delta
from robomix.stats import Normalizer, Summary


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


class Layout(Record):
    """How an entry's actions or state come from the stored columns."""

    columns: list[str]
    # The width of those columns joined, and the dimensions kept of them (None for all).
    stored_width: int
    index: list[int] | None
    names: list[str] | None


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


@dataclass(frozen=True)
class Head:
    """What the members of a head share. `stats` has "actions" and "state"."""

    stats: dict[str, Summary]
    actions: Normalizer
    state: Normalizer
    delta: Delta

    @property
    def action_dim(self) -> int:
        return len(self.actions.center)

    @property
    def state_dim(self) -> int:
        return len(self.state.center)

    @classmethod
    def from_json(cls, data: dict[str, Any], stats: dict[str, Any]) -> "Head":
        # The normalizers are stored, not derived again, so that no later rule can move them.
        return cls(
            stats={role: Summary.from_json(summary) for role, summary in stats.items()},
            actions=Normalizer.from_json(data["actions"]),
            state=Normalizer.from_json(data["state"]),
            delta=Delta(tuple((action, state) for action, state in data["delta"])),
        )

    def to_json(self) -> dict[str, Any]:
        """All but `stats`, which has a file of its own."""
        return {
            "actions": self.actions.to_json(),
            "state": self.state.to_json(),
            "delta": [list(pair) for pair in self.delta.pairs],
        }
