"""Checks that new data fits statistics that are kept unchanged, as in a fine-tune."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from robomix.bundle.pooling.measuring import Measurements, summaries_of, without_entries
from robomix.bundle.pooling.members import Member, Mismatch
from robomix.bundle.pooling.refusals import refuse, require_poolable
from robomix.bundle.pooling.scales import TAGGED_LIMIT, out_of_scale, usual_range
from robomix.bundle.pooling.wording import dimension_label
from robomix.bundle.statistics import Summary
from robomix.engine import Engine
from robomix.mixture import Mixture, RobotEntry
from robomix.transforms import ROLES, Ints

# A constant may differ by this fraction of its size (at least 1), which covers float32 rounding.
_ROUNDING = 1e-6


def require_extendable(
    mixture: Mixture,
    changed: Sequence[RobotEntry],
    frozen: Mapping[str, Mapping[str, Summary]],
    engine: Engine,
) -> None:
    """Raise a `DataError` if an entry that is new or has `changed` does not fit its head.

    Args:
        frozen: by head and role, the statistics that are kept.
    """
    require_poolable(mixture, engine, only=[entry.name for entry in changed])
    joining = [entry for entry in changed if entry.head in frozen]
    measured = engine.map(partial(summaries_of, config=without_entries(mixture.config)), joining)
    refuse(
        mismatch
        for entry, summaries in zip(joining, measured, strict=True)
        for role, summary in summaries.items()
        for mismatch in _misfits(entry, role, summary, frozen[entry.head][role])
    )


def require_features_in_range(
    mixture: Mixture,
    frozen: Sequence[tuple[RobotEntry, Mapping[str, Summary]]],
) -> None:
    """Raise a `DataError` if the statistics that are kept cannot normalize a feature's new values.

    Args:
        frozen: entries, each with the kept statistics of its features that are new or have changed.
    """
    refuse(
        mismatch
        for entry, fitted in frozen
        if fitted
        for name, summary in summaries_of(entry, mixture.config, list(fitted)).items()
        for mismatch in _misfits(entry, name, summary, fitted[name])
    )


def _far_beyond(new: Summary, fitted: Summary) -> Ints:
    """The dimensions whose usual values dwarf all that were fitted on, if most dimensions' do.

    Small values prove nothing here, since a sensor may be at rest throughout a task.
    """
    largest = np.maximum(np.abs(fitted.min), np.abs(fitted.max))
    varies = fitted.max > fitted.min
    far = varies & (np.maximum(np.abs(new.q01), np.abs(new.q99)) / TAGGED_LIMIT > largest)
    return np.flatnonzero(far & (3 * far.sum() > 2 * varies.sum()))


def _misfits(entry: RobotEntry, role: str, new: Summary, fitted: Summary) -> Iterator[Mismatch]:
    member = Member(entry, Measurements())
    head_dims = np.array(entry.layout(role), np.int64)
    renew = (
        'give the entry a "name" and a "control_mode" that the bundle has not seen, so that it '
        "gets new statistics. Or recompute the head's statistics with `robomix fit MIXTURE "
        f"--extend BUNDLE --refit-head {entry.head}`."
    )
    dims = np.arange(len(head_dims))
    here, there = usual_range(new, dims), usual_range(fitted, head_dims)
    is_feature = role not in ROLES
    far = (
        _far_beyond(new, fitted) if is_feature else out_of_scale(entry, role, dims, here, there)
    ).tolist()
    if far:
        first = far[0]
        message = (
            f"the values have another scale than those that the bundle's head {entry.head} was "
            f"fitted on. Dimension {first} has the range {here[0, first]:.3g} to "
            f"{here[1, first]:.3g} here, and {there[0, first]:.3g} to {there[1, first]:.3g} there."
        )
        fix = (
            'Otherwise convert them with "action_groups" and "state_groups". To get the lines '
            "for that, run `robomix check` on a mixture that also lists a dataset of that head. "
            f"If this is another robot, {renew}"
        )
        if is_feature:
            fix = f'Otherwise convert them with "transforms", or {renew}'
        yield Mismatch(
            member, "head_ranges", dimension_label(entry, role, far), message, fix, is_strong=True
        )
    constant = fitted.min[head_dims]
    distance = np.maximum(new.max - constant, constant - new.min)
    differs = distance > _ROUNDING * np.maximum(np.abs(constant), 1)
    lost = np.flatnonzero((fitted.max[head_dims] == constant) & differs).tolist()
    if lost:
        first = lost[0]
        message = (
            f"the values were constant when the bundle's head {entry.head} was fitted, and are "
            f"not now. Dimension {first} was {constant[first]:.3g}, and has the range "
            f"{new.min[first]:.3g} to {new.max[first]:.3g} here. The bundle's statistics cannot "
            "normalize that, so a policy would neither see nor learn it."
        )
        place = dimension_label(entry, role, lost)
        yield Mismatch(member, "was_constant", place, message, f"Otherwise {renew}", is_strong=True)
