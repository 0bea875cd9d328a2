"""The mixture's `action_space`: groups relative to the state, and the form of rotations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import Self

from robomix.errors import ConfigError
from robomix.transforms.groups import Group, groups_of, placed
from robomix.transforms.rotations import ROT6D, RotationForm, completed
from robomix.transforms.step import ROLES, Floats, Setup, Step, Values


@dataclass(frozen=True)
class RelativeGroups(Step):
    """A pose T becomes inverse(T0) T, and joints their difference, the short way where they wrap.

    T0 is the state's group of the same name, at the last step of its history.
    """

    name = "relative_groups"
    changes_state = False

    # Each pose and joint group, with its first dimension in the actions and in the state.
    pairs: tuple[tuple[Group, int, int], ...]

    @classmethod
    def of(cls, setup: Setup) -> Self | None:
        if not setup.mixture.action_space.relative:
            return None
        origins = {g.name: (g, dims.start) for g, dims in placed(groups_of(setup, "state"))}
        pairs = []
        for group, dims in placed(groups_of(setup, "actions")):
            if group.kind in ("pose", "joints"):
                origin, start = origins.get(group.name, (None, 0))
                if origin is None or (origin.kind, origin.width) != (group.kind, group.width):
                    raise ConfigError(
                        f"action_groups.{group.name}: relative actions need a state group of that "
                        f"name, kind ({group.kind}) and width. Add it to state_groups; or, if "
                        "these are commanded steps already, write kind: values."
                    )
                pairs.append((group, dims.start, start))
        return cls(tuple(pairs)) if pairs else None

    def forward(self, values: Values) -> Values:
        actions = np.array(values.actions, np.float64, order="C")
        for group, dims, origin in self._origins(values):
            if group.kind == "joints":
                actions[..., dims] = group.wrap(actions[..., dims] - origin)
            elif actions.size:
                from robomix.transforms.kernels import poses_from

                chunks = actions.reshape(-1, *actions.shape[-2:])
                poses_from(chunks, dims.start, np.array(origin.reshape(-1, 9), order="C"))
        return values._replace(actions=actions)

    def inverse(self, values: Values) -> Values:
        actions = np.array(values.actions, np.float64)
        for group, dims, origin in self._origins(values):
            own = actions[..., dims]
            if group.kind == "joints":
                own[:] = group.wrap(own + origin)
            else:
                frame = completed(origin[..., 3:])
                own[..., :3] = origin[..., :3] + (frame @ own[..., :3, None])[..., 0]
                own[..., 3:] = ROT6D.values(frame @ ROT6D.matrices(own[..., 3:]))
        return values._replace(actions=actions)

    def describe(self) -> str:
        return f"relative {', '.join(group.name for group, *_ in self.pairs)}"

    def _origins(self, values: Values) -> Iterator[tuple[Group, slice, Floats]]:
        """Each group, its dimensions in the actions, and its `(n, 1, width)` state."""
        for group, first, origin in self.pairs:
            state = values.state[..., -1:, origin : origin + group.width]
            yield group, slice(first, first + group.width), state


@dataclass(frozen=True)
class Rotations(Step):
    """Writes the rotation of every pose in another `form` than rot6d."""

    name = "rotations"

    form: RotationForm
    actions: tuple[Group, ...]
    state: tuple[Group, ...]

    @classmethod
    def of(cls, setup: Setup) -> Self | None:
        space = setup.mixture.action_space
        if space.rotation == ROT6D.name:
            return None
        actions, state = (groups_of(setup, role) for role in ROLES)
        if all(group.kind != "pose" for group in actions + state):
            return None
        axes = space.axes or ("xyz" if space.rotation == "euler" else None)
        return cls(RotationForm(space.rotation, axes), actions, state)

    def forward(self, values: Values) -> Values:
        return self._rewritten(values, ROT6D, self.form)

    def inverse(self, values: Values) -> Values:
        return self._rewritten(values, self.form, ROT6D)

    def names(self, role: str, names: list[str]) -> list[str]:
        return [
            label for group in getattr(self, role) for label in group.labels(self.form)
        ] or names

    def describe(self) -> str:
        return f"rotations as {self.form.name} {self.form.axes or ''}".strip()

    def _rewritten(self, values: Values, source: RotationForm, target: RotationForm) -> Values:
        arrays: dict[str, Any] = {}
        # Quaternions take their sign at the sample's own frame, which ends the state's history.
        for role, anchor in zip(ROLES, (0, -1), strict=True):
            rest, parts = getattr(values, role), []
            for group in getattr(self, role):
                plain, rest = np.split(rest, [3 if group.kind == "pose" else group.width], axis=-1)
                parts.append(plain)
                if group.kind == "pose":
                    rotation, rest = np.split(rest, [source.width], axis=-1)
                    parts.append(target.values(source.matrices(rotation), anchor))
            arrays[role] = np.concatenate([*parts, rest], axis=-1)
        return values._replace(**arrays)
