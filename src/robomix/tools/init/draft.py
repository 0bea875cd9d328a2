"""One entry of the mixture that is being written."""

from dataclasses import dataclass, field

from robomix.bundle.pooling import Member
from robomix.mixture import RobotEntry
from robomix.storage import Json

MAPPING = "data_features_name_mapping"


@dataclass(eq=False)
class Draft:
    """A mixture entry under construction: its fields, its comments and its measurements."""

    name: str
    # The fields to write. `root` stays an absolute path until the file is written.
    fields: Json
    # The texts of its CHOICE comments (settings in effect) and GUESS comments (suggestions).
    choices: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    # Fields to write as comments, below the guesses.
    proposal: Json = field(default_factory=dict)
    # The episodes that it excludes, by the kind of their fault.
    faults: dict[str, set[int]] = field(default_factory=dict)
    # The source's names for the cameras that are left out.
    cameras_without_videos: list[str] = field(default_factory=list)
    # The names of the features that read one of those cameras.
    features_without_videos: list[str] = field(default_factory=list)
    # Why the dataset cannot be used. If this is None, `measured` is set.
    error: str | None = None
    measured: Member | None = None

    @property
    def member(self) -> Member:
        assert self.measured is not None
        return self.measured

    @property
    def entry(self) -> RobotEntry:
        return self.member.entry

    def set(self, fields: Json) -> None:
        """Add or replace fields. The name mapping is merged, as columns and cameras share it."""
        mapping = self.fields.get(MAPPING, {}) | fields.get(MAPPING, {})
        self.fields |= fields
        if mapping:
            self.fields[MAPPING] = mapping
