"""How a mixture differs from the one that a bundle was fitted on."""

from collections.abc import Iterator, Mapping

from robomix.bundle.manifest import Chunking, Head, Manifest, Source
from robomix.errors import listing
from robomix.mixture import Mixture, RobotEntry


def differences(manifest: Manifest, heads: Mapping[str, Head], mixture: Mixture) -> list[str]:
    """A line for each difference that would change a head's statistics or its chunks."""
    mixture.load()
    fitted, robots = manifest.chunking.model_dump(), {e.name: e for e in mixture.robots}
    lines = [
        f"{name} is {value}, but was {fitted[name]}"
        for name, value in Chunking.of(mixture).model_dump().items()
        if value != fitted[name]
    ]
    if added := [name for name in robots if name not in manifest.datasets]:
        lines.append(f"not in the bundle: {listing(added)}")
    if gone := [name for name in manifest.datasets if name not in robots]:
        lines.append(f"not in the mixture: {listing(gone)}")
    seeds = (mixture.seed, manifest.settings.seed)
    for name, source in manifest.datasets.items():
        if name in robots:
            found = _entry_differences(robots[name], source, heads[source.head], seeds)
            lines += [f"{name}: {line}" for line in found]
    return lines


def _entry_differences(
    entry: RobotEntry, was: Source, head: Head, seeds: tuple[int, int]
) -> Iterator[str]:
    now = Source.of(entry)
    compared = {
        "head": (now.head, was.head),
        "fps": (now.fps, was.fps),
        "action width": (entry.action_dim, head.action_dim),
        "state width": (entry.state_dim, head.state_dim),
        "the delta action map": (dict(entry.delta.pairs), dict(head.delta.pairs)),
    }
    yield from (f"{what} is {a}, but was {b}" for what, (a, b) in compared.items() if a != b)
    if (now.train_episodes, now.val_episodes) != (was.train_episodes, was.val_episodes):
        changed = {*now.train_episodes} ^ {*was.train_episodes}
        changed |= {*now.val_episodes} ^ {*was.val_episodes}
        seed = "; the seed is {}, but was {}".format(*seeds) if len(set(seeds)) > 1 else ""
        yield f"the selection or split of episodes differs in {listing(sorted(changed))}{seed}"
    elif now.content != was.content:
        chosen = [
            (s.actions.columns, s.actions.index, s.state.columns, s.state.index) for s in (now, was)
        ]
        cause = "the data has changed" if chosen[0] == chosen[1] else "other columns are chosen"
        yield f"its actions or states differ: {cause}"
