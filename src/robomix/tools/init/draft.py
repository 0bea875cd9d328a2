"""One entry of the mixture that is being written."""

from dataclasses import dataclass, field

from robomix.bundle.pooling import Member
from robomix.mixture import RobotEntry
from robomix.storage import Json

MAPPING = "data_features_name_mapping"


@dataclass(eq=False)
class Draft:
    name: str
    # What is written, and so in force. `root` is an absolute path until then.
    fields: Json
    # Comments: what was chosen and could have been otherwise; and what is only guessed.
    choices: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    # Fields to write as comments, below the guesses.
    proposal: Json = field(default_factory=dict)
    # The episodes that it excludes, by the kind of their fault.
    faults: dict[str, set[int]] = field(default_factory=dict)
    # The source's names for the cameras that are left out.
    cameras_without_videos: list[str] = field(default_factory=list)
    # Why it cannot be used, if so. Otherwise it has been measured.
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
        """Add fields. Columns and cameras share one mapping."""
        mapping = self.fields.get(MAPPING, {}) | fields.get(MAPPING, {})
        self.fields |= fields | ({MAPPING: mapping} if mapping else {})
