"""Extra columns across a mixture: each name has one width, and some dataset that stores it."""

from collections import defaultdict
from collections.abc import Sequence

from robomix.errors import ConfigError, grouped_warnings, listing, nearest, warn
from robomix.mixture.entries import RobotEntry


def extra_widths(entries: Sequence[RobotEntry]) -> dict[str, int]:
    """Each extra column's name in a batch, to its width in the first entry that has it."""
    widths: dict[str, int] = {}
    for entry in entries:
        for name, vector in entry.roles.extras.items():
            widths.setdefault(name, vector.width)
    return widths


def extra_misfits(entries: Sequence[RobotEntry]) -> dict[str, ConfigError]:
    """By entry name, why its `extra_columns` cannot go into a batch with the others'."""
    widths, misfits = extra_widths(entries), {}
    for entry in entries:
        for name, column in (entry.config.extra_columns or {}).items():
            own = entry.roles.extras.get(name)
            if name not in widths:
                misfits[entry.name] = ConfigError(
                    f"extra_columns has {column!r}, which no dataset stores. "
                    + nearest(column, list(entry.info.columns))
                )
            elif own and own.width != widths[name]:
                misfits[entry.name] = ConfigError(
                    f"its extra column {name!r} is {own.width} wide, and an earlier entry's is "
                    f'{widths[name]}. Give it a name of its own: "extra_columns": {{"NAME": '
                    f'"{column}"}}.'
                )
    return misfits


@grouped_warnings()
def warn_about_absent_extras(entries: Sequence[RobotEntry]) -> None:
    """A column that an entry asks for in vain may be misspelt."""
    lacking = defaultdict(list)
    for entry in entries:
        for name, column in (entry.config.extra_columns or {}).items():
            if name not in entry.roles.extras and not entry.accepts("absent_extra_column"):
                lacking[column].append(entry.name)
    for column, names in lacking.items():
        message = f"The extra column {column!r} is not in {listing(names)}, so it is masked there."
        warn(message, "absent_extra_column")
