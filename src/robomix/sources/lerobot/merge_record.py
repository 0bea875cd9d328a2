"""The split that `robomix merge` records in the dataset that it writes."""

from collections.abc import Mapping

from robomix.base.errors import DataError
from robomix.sources.source import StoredSplit
from robomix.storage import AnyPath, read_json_object

MERGE_RECORD = "meta/robomix-merge.json"


def read_merge_record(root: AnyPath, lengths: Mapping[int, int]) -> StoredSplit:
    """Read the split that `robomix merge` stored in a dataset.

    It is empty if the dataset was not merged, or if its episodes have been renumbered since.

    Args:
        lengths: the number of frames of each episode that can be read now.
    """
    path = root / MERGE_RECORD
    if not path.is_file():
        return StoredSplit()
    record = read_json_object(path)
    try:
        merged_from = {}
        for dataset in record["datasets"]:
            originals = dict(enumerate(dataset["source_episodes"], dataset["first_episode"]))
            is_readable = originals.keys() <= lengths.keys()
            if is_readable and sum(lengths[episode] for episode in originals) != dataset["frames"]:
                return StoredSplit()
            merged_from[dataset["name"]] = originals
        trained = list(map(int, record["train_episodes"]))
        held_out = list(map(int, record["val_episodes"]))
    except (KeyError, TypeError, ValueError):
        raise DataError(f"{path} is damaged. Merge again, or delete that file.") from None
    return StoredSplit(trained, held_out, merged_from)
