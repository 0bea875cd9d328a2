"""Working out the new mixture file for edits of single episodes, without writing it.

An edit is tried on the data first. It is refused if the mixture would get a new fault. If it would
move another episode between training and validation, the file also gets `val_episodes`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from robomix.base.errors import (
    ConfigError,
    RobomixError,
    naming,
    nearest,
    numbered,
    without_any_warning,
)
from robomix.engine import Engine
from robomix.mixture.config import DatasetEdits, MixtureConfig, Number, Section, parse
from robomix.mixture.editing.mixture_file import MixtureFile
from robomix.mixture.editing.placing import episode_fields, with_episode_fields
from robomix.mixture.entries import Entry, RobotEntry
from robomix.mixture.episode_names import episode_names, lasting_ids, no_such_episode
from robomix.mixture.mixture import Mixture
from robomix.mixture.opening import Opening, open_entries
from robomix.mixture.split import split_entries
from robomix.sources import recorded_source
from robomix.storage import Json

_Whole = Annotated[int, Field(ge=0, lt=2**53), Number]
_FIELDS = {
    "exclude": "excluded_episodes",
    "include": "excluded_episodes",
    "trim": "episode_trims",
    "task": "episode_tasks",
}


class EpisodeEdit(Section):
    """One change to one episode.

    Attributes:
        first, last: for "trim", the first and the last stored frame to keep. Without either, the
            episode's trim is removed.
        task: for "task", the new prompt. None brings back the stored one.
    """

    kind: Literal["exclude", "include", "trim", "task"]
    dataset: str
    episode: _Whole
    first: _Whole | None = None
    last: _Whole | None = None
    task: str | None = None


@dataclass(frozen=True)
class Proposal:
    """The file after some edits, and what else the user should know before it is saved."""

    file: MixtureFile
    notes: list[str]


def propose(
    file: MixtureFile,
    openings: Sequence[Opening],
    edits: Sequence[EpisodeEdit],
    engine: Engine,
    options: Json | None = None,
) -> Proposal:
    """Apply `edits` to the text of `file`, and check the result against the data.

    Args:
        openings: what `open_entries` gives for `file.config` with `drop_faulty`. Only the entries
            that change are opened again.
        options: fields that replace the file's when the mixture is opened, such as a run's seed.

    Raises:
        ConfigError: if an edit is invalid, changes nothing, or would break the mixture.
    """
    changes = _changes(file, openings, edits)
    edited = with_episode_fields(file, changes)
    with without_any_warning():
        before = _Trial(file.config.model_copy(update=options), openings, engine)
        after = before.after(edited.config.model_copy(update=options), changes)
        notes = list(_side_effects(before, after, edits))
        # Holding one dataset's split can move the episodes of another that has copies of them.
        held: set[int] = set()
        while moved := before.moved_in(after):
            if not moved.keys() - held:
                raise ConfigError(
                    f"{file.names[min(moved)]}: this edit would move "
                    f"{numbered('episode', moved[min(moved)])} between training and validation, "
                    "because other entries have the same recordings. Give those entries the same "
                    "val_episodes first."
                )
            for position in moved.keys() - held:
                changes[position]["val_episodes"] = before.held_out_ids(position)
                notes.append(
                    f"{file.names[position]}: val_episodes now lists the held-out episodes, "
                    f"because {numbered('episode', moved[position])} would otherwise move between "
                    "training and validation. New episodes of this dataset will be trained on."
                )
            held.update(moved)
            edited = with_episode_fields(file, changes)
            after = before.after(edited.config.model_copy(update=options), changes)
    for position, was in before.entries.items():
        if was.held_out.any() and not after.entries[position].held_out.any():
            notes.append(
                f"{was.name} has no validation episode left. No other episode takes that place, "
                "because earlier runs may have trained on it. To validate a new run on this "
                "dataset, list another episode under val_episodes."
            )
    return Proposal(edited, notes)


def edits_of(entry: Entry) -> list[EpisodeEdit]:
    """The exclusions, trims and tasks of single episodes that an entry has, by episode."""
    edits = []
    for kind in ("exclude", "trim", "task"):
        written = getattr(entry.config, _FIELDS[kind]) or {}
        for episode, ids in _ids_by_episode(entry, written).items():
            fields: Json = {"kind": kind, "dataset": entry.name, "episode": episode}
            if kind != "exclude":
                fields |= dict(written[ids[0]]) if kind == "trim" else {"task": written[ids[0]]}
            edits.append(EpisodeEdit(**fields))
    return sorted(edits, key=lambda edit: edit.episode)


def _changes(
    file: MixtureFile, openings: Sequence[Opening], edits: Sequence[EpisodeEdit]
) -> dict[int, Json]:
    """By the position of each entry that changes, the new values of its changed fields."""
    by_name = {opening.name: opening for opening in openings}
    by_position: dict[int, list[EpisodeEdit]] = defaultdict(list)
    for edit in edits:
        if edit.dataset not in by_name:
            hint = nearest(edit.dataset[:80], list(by_name))
            raise ConfigError(f"The mixture has no dataset {edit.dataset!r:.80}. {hint}")
        by_position[by_name[edit.dataset].position].append(edit)
    changes: dict[int, Json] = defaultdict(dict)
    for position, its_edits in by_position.items():
        opening, now = openings[position], episode_fields(file.config, position)
        if opening.entry is None:
            raise ConfigError(f"{opening.error} Fix that before you edit its episodes.")
        with naming(opening.name):
            wanted = _edited_fields(now, opening.entry, its_edits)
        checked = parse(DatasetEdits, wanted, opening.name).model_dump(exclude_none=True)
        for field, value in checked.items():
            if value != now[field]:
                changes[position][field] = value
    if not changes:
        raise ConfigError("The mixture file says that already, so there is nothing to change.")
    return changes


def _edited_fields(fields: Json, entry: Entry, edits: Sequence[EpisodeEdit]) -> Json:
    """Apply edits to an entry's `episode_fields`. An episode keeps the id that the file uses."""
    if isinstance(entry, RobotEntry):
        info = recorded_source(entry.source).info
        known: Any = {*info.lengths, *(fault.episode for fault in info.faults)}
    else:
        known = range(len(entry.source))
    if absent := sorted({edit.episode for edit in edits if edit.episode not in known}):
        raise no_such_episode(absent, known, "episode")
    episodes = sorted({edit.episode for edit in edits})
    new_ids = dict(zip(episodes, _lasting(entry, episodes), strict=True))
    items: dict[str, dict[Any, Any]] = {}
    written: dict[str, dict[int, list[int | str]]] = {}
    for edit in edits:
        field = _FIELDS[edit.kind]
        if field not in items:
            value = fields[field]
            items[field] = dict(value) if isinstance(value, dict) else dict.fromkeys(value)
            written[field] = _ids_by_episode(entry, value)
        ids = written[field].get(edit.episode) or [new_ids[edit.episode]]
        frames = edit.model_dump(include={"first", "last"}, exclude_none=True)
        value = {"exclude": True, "include": None, "trim": frames or None, "task": edit.task}
        for episode_id in ids:
            if value[edit.kind] is None:
                items[field].pop(episode_id, None)
            else:
                items[field][episode_id] = value[edit.kind]
    return {f: found if isinstance(fields[f], dict) else list(found) for f, found in items.items()}


def _ids_by_episode(entry: Entry, ids: Iterable[int | str]) -> dict[int, list[int | str]]:
    """By episode number, those of the numbers and names in an entry's field that mean it."""
    ids = list(ids)
    has_names = isinstance(entry, RobotEntry) and any(isinstance(each, str) for each in ids)
    names = episode_names(entry.source) if has_names else {}  # type: ignore[arg-type]
    numbers: dict[int | str, int] = {name: number for number, name in names.items()}
    found: dict[int, list[int | str]] = defaultdict(list)
    for episode_id in ids:
        episode = episode_id if isinstance(episode_id, int) else numbers.get(episode_id)
        if episode is not None:
            found[episode].append(episode_id)
    return dict(found)


def _lasting(entry: Entry, episodes: list[int]) -> list[int | str]:
    return lasting_ids(entry.source, episodes) if isinstance(entry, RobotEntry) else [*episodes]


class _Trial:
    """One version of the mixture, opened and split. Faulty episodes are left out."""

    def __init__(self, config: MixtureConfig, openings: Sequence[Opening], engine: Engine) -> None:
        self.config, self.openings, self._engine = config, openings, engine
        usable = [opening.entry for opening in openings if opening.entry and not opening.error]
        # By position. It stays empty if the mixture cannot be split.
        self.entries: dict[int, Entry] = {}
        self.error: RobomixError | None = None
        try:
            split = split_entries(usable, config, engine)
            self.entries = {entry.position: entry for entry in split}
            mixture = Mixture(config, split, {})
            _ = mixture.stages
            mixture.load(engine)
        except RobomixError as error:
            self.error = error

    def after(self, config: MixtureConfig, changes: Mapping[int, Json]) -> "_Trial":
        """Open the changed entries of `config`. Raises if that shows a fault that this lacks."""
        openings = list(self.openings)
        for opening in self._opened(config, sorted(changes)):
            was = openings[opening.position]
            known = {fault.episode for fault in was.faults}
            if opening.error and not was.error:
                raise _refusal(opening.error)
            if faults := [fault for fault in opening.faults if fault.episode not in known]:
                raise _refusal(f"{opening.name}: {faults[0].message}")
            # An error that only the whole mixture shows, such as a misfit in a head, remains.
            opening.error = opening.error or was.error
            openings[opening.position] = opening
        trial = _Trial(config, openings, self._engine)
        if trial.error and (not self.error or (self.entries and not trial.entries)):
            raise _refusal(trial.error)
        return trial

    def moved_in(self, other: "_Trial") -> dict[int, list[int]]:
        """By an entry's position, its episodes that `other` has on the opposite side."""
        moved = {}
        for position, entry in self.entries.items():
            sides, later = _sides(entry), _sides(other.entries[position])
            if episodes := [e for e, side in sides.items() if later.get(e, side) != side]:
                moved[position] = episodes
        return moved

    def held_out_ids(self, position: int) -> list[int | str]:
        """The `val_episodes` that gives an entry its present split.

        It also has the excluded episodes that would be held out, in case they are included again.
        """
        entry, item = self.entries[position], self.config.datasets[position]
        sides = _sides(entry)
        if item.excluded_episodes:
            datasets = list(self.config.datasets)
            datasets[position] = item.model_copy(update={"excluded_episodes": None})
            config = self.config.model_copy(update={"datasets": datasets})
            complete = _Trial(config, self._opened(config, [position]), self._engine)
            if position in complete.entries:
                sides = _sides(complete.entries[position]) | sides
        return _lasting(entry, sorted(episode for episode, is_held in sides.items() if is_held))

    def _opened(self, config: MixtureConfig, positions: Sequence[int]) -> list[Opening]:
        """Open some entries of `config`, with the names and positions that they have in it."""
        some = config.for_entries(positions)
        openings = open_entries(
            some,
            self._engine,
            drop_faulty=True,
            is_partial=True,
            names=[self.openings[position].name for position in positions],
        )
        return [
            replace(o, position=position, entry=o.entry and replace(o.entry, position=position))
            for position, o in zip(positions, openings, strict=True)
        ]


def _sides(entry: Entry) -> dict[int, bool]:
    """Whether each of the entry's episodes is held out."""
    return dict(zip(entry.whole.episodes.tolist(), entry.held_out.tolist(), strict=True))


def _side_effects(before: _Trial, after: _Trial, edits: Sequence[EpisodeEdit]) -> Iterable[str]:
    """Say where a filter now drops an edited episode, or still drops one that is included."""
    positions = {entry.name: position for position, entry in before.entries.items()}
    for edit in edits:
        if edit.kind == "exclude" or edit.dataset not in positions:
            continue
        was, now = (trial.entries[positions[edit.dataset]].whole for trial in (before, after))
        is_expected = edit.kind == "include" or edit.episode in was.episodes
        if is_expected and edit.episode not in now.episodes:
            yield (
                f"{edit.dataset}: episode {edit.episode} will not be used, because the entry's "
                "filters or its list of episodes leave it out."
            )


def _refusal(problem: object) -> ConfigError:
    return ConfigError(f"The mixture would not open after this edit. {problem}")
