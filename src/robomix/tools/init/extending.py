"""Adds entries to an existing mixture file, which is replaced only after the result is verified."""

import statistics
from collections.abc import Collection, Sequence

from robomix.base.errors import ConfigError
from robomix.engine import Engine
from robomix.mixture import entry_names, open_entries
from robomix.mixture.editing import MixtureFile, value_text
from robomix.storage import atomic
from robomix.tools.init.draft import Draft
from robomix.tools.init.existing import ExistingFile
from robomix.tools.init.new_heads import Head
from robomix.tools.init.writing import added_lines, head_lines


def extend(
    file: ExistingFile, heads: Sequence[Head], broken: Collection[str], engine: Engine
) -> None:
    """Append the drafts of `heads`, with their weights.

    Raises `ConfigError`, and changes nothing, if the result would not open or would not keep all
    that the file says now.

    Args:
        broken: the names of the existing entries that already fail to open.
    """
    drafts = [draft for head in heads for draft in head.drafts]
    datasets = file.text.find_list([*file.keys, "datasets"])
    if datasets is None:
        raise file.refusal("its list of datasets comes from an alias or from another file.")
    _add_weights(file, drafts)
    folder = file.path.parent.resolve()
    lines = [line for head in heads for line in ["", *head_lines(head, folder, datasets.is_flow)]]
    file.text.append_lines(datasets, lines)
    file.text.append_comments(added_lines(drafts, folder, list(file.text.comments())))
    content = file.text.to_bytes()
    _require_extended(file, content, drafts, broken, engine)
    if not atomic.replace_if_unchanged(file.path, file.content, content):
        raise ConfigError(f"{file.path} was edited while the datasets were read. Try again.")


def _add_weights(file: ExistingFile, drafts: Sequence[Draft]) -> None:
    """Give each draft the median weight, wherever weights are given one by one."""
    config = file.config
    entry_weight = None
    lists: list[tuple[list[str | int], list[float]]] = []
    if isinstance(config.weights, list):
        # A new dataset is meant to be trained on, even where most others are switched off.
        positive = [weight for weight in config.weights if weight] or config.weights
        if file.values.get("weights") is not None:
            lists.append((["weights"], positive))
        elif file.defaults.get("weight") is None:
            entry_weight = statistics.median_low(positive)
    for number, stage in enumerate(config.stages or ()):
        if isinstance(stage["weights"], list):
            lists.append((["stages", number, "weights"], stage["weights"]))
    for steps, weights in lists:
        # A list that is an alias grows with its anchor. If not, the result is refused.
        if node := file.text.find_list([*file.keys, *steps]):
            median = value_text(statistics.median_low(weights))
            file.text.append_values(node, [median] * len(drafts))
    for draft in drafts:
        if entry_weight is not None:
            draft.set({"weight": entry_weight})
        if lists or entry_weight is not None:
            draft.choices.append(
                "The weight of this dataset is the median of the file's existing weights."
            )


def _require_extended(
    file: ExistingFile,
    content: bytes,
    drafts: Sequence[Draft],
    broken: Collection[str],
    engine: Engine,
) -> None:
    """Raise unless the new `content` opens, and holds the old entries unchanged plus the drafts."""
    try:
        config = MixtureFile(file.path, content).config
    except ConfigError as error:
        problem = str(error).replace(str(file.path), "Then")
        raise file.refusal(f"the result would not be a valid mixture. {problem}") from None
    before = file.config
    names = [*entry_names(before.datasets), *(draft.name.strip() for draft in drafts)]
    has_names = entry_names(config.datasets) == names
    if not has_names or dict(config.for_entries(range(len(before.datasets)))) != dict(before):
        raise file.refusal("that would change the names or the meaning of its existing entries.")
    for opening in open_entries(config, engine, drop_faulty=True):
        if opening.error and opening.name not in broken:
            raise file.refusal(f"an entry would then be refused. {opening.error}")
