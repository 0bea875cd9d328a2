"""Datasets that only repeat the episodes of others, and that `init` therefore leaves out."""

from collections import defaultdict
from collections.abc import Sequence

from robomix.base.errors import DataError, listing
from robomix.engine import Engine
from robomix.mixture import RobotEntry, find_copies, is_blank
from robomix.sources import stored_split
from robomix.tools.init.draft import Draft


def whole_copies(
    drafts: Sequence[Draft], listed: Sequence[RobotEntry], engine: Engine
) -> dict[str, str]:
    """Find the drafts whose episodes are all in other datasets, and give each one's reason by name.

    A merged dataset is left out in favour of its sources. Otherwise the dataset with more cameras
    stays, then the one with more frames, the more precise one, and the first.

    Args:
        listed: the entries that the file has already, which all stay.
    """
    entries = [*(draft.entry for draft in drafts), *listed]
    copies = find_copies(entries, engine)
    cameras = [len(entry.cameras) for entry in entries]
    for number, draft in enumerate(drafts):
        cameras[number] -= len(draft.cameras_without_videos)
    is_merge = [bool(stored_split(entry.source).merged_from) for entry in entries]
    precisions = [int(found["precision"].max(initial=0)) for found in copies.signatures]
    # By recording, the entries that have it, each with the episode's index there.
    holders: dict[int, dict[int, int]] = defaultdict(dict)
    for number, recordings in enumerate(copies.recordings):
        for index, recording in enumerate(recordings.tolist()):
            holders[recording][number] = index

    def preference(number: int) -> tuple[int, ...]:
        frames = entries[number].whole.frames
        return not is_merge[number], cameras[number], frames, precisions[number], -number

    def replaces(other: int, other_index: int, number: int, index: int) -> bool:
        if is_merge[number]:
            return True
        # Episodes at rest are equal by chance, and equal actions may serve another robot or task.
        return (
            bool(copies.signatures[number]["span"][index])
            and cameras[other] >= cameras[number]
            and _is_same_robot(entries[number], entries[other])
            and _prompt(entries[number], index) in ("", _prompt(entries[other], other_index))
        )

    reasons: dict[int, str] = {}
    for number in sorted(range(len(drafts)), key=preference):
        originals = []
        for index, recording in enumerate(copies.recordings[number].tolist()):
            others = (
                (holder, holder_index)
                for holder, holder_index in holders[recording].items()
                if holder != number
            )
            staying = (
                holder
                for holder, holder_index in others
                if holder not in reasons and replaces(holder, holder_index, number, index)
            )
            original = max(staying, key=preference, default=None)
            if original is None:
                break
            originals.append(entries[original].name)
        else:
            reasons[number] = (
                f"every episode is a copy of one in {listing(dict.fromkeys(originals))}. If you "
                "want both, add an entry for it: copies stay on one side of the split."
            )
    return {drafts[number].name: reason for number, reason in sorted(reasons.items())}


def _is_same_robot(first: RobotEntry, second: RobotEntry) -> bool:
    types = [entry.info.robot_type.strip().lower() for entry in (first, second)]
    return types[0] == types[1] or any(map(is_blank, types))


def _prompt(entry: RobotEntry, index: int) -> str:
    """The prompt of an episode's first frame. A task that the task table lacks counts as blank."""
    try:
        return entry.prompts(entry.whole.first_rows[index : index + 1])[0].strip()
    except DataError:
        return ""
