"""`robomix weigh`: from a mixture to a report, and from that to a mixture file and a page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from typing_extensions import NotRequired, TypedDict

from robomix.base import progress
from robomix.base.errors import ConfigError, listing, require_extra, warn
from robomix.bundle.pooling import require_poolable
from robomix.mixture import Mixture, RobotEntry, balanced_tasks
from robomix.mixture.config import MixtureSource
from robomix.reports.html import report_title, write_report
from robomix.tools.check import entry_fields, write_mixture
from robomix.tools.weigh.examples import FOLDS, MOST_SOURCES, gather
from robomix.transforms import Floats

# An outlier's error lies this many robust deviations above its dataset's median, and this far.
_DEVIATIONS, _LEAST_EXCESS = 3, 0.4
_TITLE = "Learned weights"
_ALONE = "the target alone"
_RIVALS = {_ALONE: _ALONE, "by frames": "weights by frames", "uniform": "uniform weights"}
_DISPUTE = (
    "Some datasets contradict each other, so none of their weights was raised. To learn which "
    "ones are faulty, name one that you trust with --target."
)


class RankedEpisode(TypedDict):
    episode: int
    # The logarithm of a proxy's error on it, less the median of its dataset's.
    excess: float
    is_outlier: bool


class Effect(TypedDict):
    """A difference of the logarithm of an error, and half of its 95% interval."""

    effect: float
    margin: float


class WeighedDataset(TypedDict):
    name: str
    own_share: float
    share: float
    # "helps", "takes room", "conflicts", "behind", "no clear effect" or "not judged".
    verdict: str
    # The change in the targets' log error when it gets half of all samples. Without targets, this
    # is its own excess error.
    effect: NotRequired[float]
    margin: NotRequired[float]
    # The part of that effect which goes away when a proxy is told which samples come from it.
    conflict: NotRequired[Effect]
    # How many datasets were judged as one with it, itself included.
    group_size: NotRequired[int]
    # With --episodes: those that it trains on, worst first.
    episodes: NotRequired[list[RankedEpisode]]


class Comparison(Effect):
    """Against the mixture's own weights."""

    weights: str


class WeighReport(TypedDict):
    """What `robomix weigh --json` prints."""

    targets: list[str]
    folds: int
    datasets: list[WeighedDataset]
    comparisons: list[Comparison]
    conclusion: str


def weigh(
    mixture: Mixture | MixtureSource, targets: Sequence[str] = (), *, episodes: bool = False
) -> WeighReport:
    """Suggest mixture weights by training many tiny proxy networks. This is experimental.

    The proxies see states, actions and prompts, but no images. Only training episodes are used, and
    the result depends on the mixture's seed. This needs the `train` extra.

    >>> report = robomix.weigh("mixture.yaml", ["pour"])
    >>> {dataset["name"]: dataset["share"] for dataset in report["datasets"]}

    Args:
        mixture: a `Mixture`, or anything that `Mixture.open` takes.
        targets: the names of the datasets to do well on. Each needs two training episodes. Without
            targets, the weights help the dataset that is worst off.
        episodes: whether to also rank each dataset's training episodes, worst first.

    Returns:
        The report that `robomix weigh --json` prints. "datasets" has each dataset's suggested
            "share" and its "verdict", and "conclusion" sums up the evidence.
    """
    require_extra("train", "torch")
    from robomix.tools.weigh.search import Estimate, Search, proxies_needed

    mixture = mixture if isinstance(mixture, Mixture) else Mixture.open(mixture)
    targets = _checked(mixture, [targets] if isinstance(targets, str) else targets)
    require_poolable(mixture)
    examples = gather(mixture, targets, every_episode=episodes)
    sources = examples.sources
    frames = {entry.name: float(entry.train.frames) for entry in mixture.robots}

    def of_sources(weights: Mapping[str, float]) -> np.ndarray:
        sums = np.array([sum(weights.get(name, 0) for name in source.names) for source in sources])
        return sums / sums.sum()

    initial = of_sources(mixture.shares)
    with progress.task(
        "Training proxies", proxies_needed(len(sources), bool(targets), episodes)
    ) as advance:
        search = Search(examples, initial, range(len(targets)), mixture.seed, advance)
        shares, verdicts, effects, conflicts = (
            search.for_targets() if targets else search.for_the_worst_off()
        )
        candidates = {
            "its own weights": initial,
            "learned": shares,
            "by frames": of_sources(frames),
        }
        candidates["uniform"] = of_sources(dict.fromkeys(frames, 1))
        if targets:
            candidates[_ALONE] = of_sources(dict.fromkeys(targets, 1))
        scores = search.compare(list(candidates.values()))
        # Without a target, nothing says which datasets are fit to teach the others.
        beside = shares if targets else initial
        ranked = _ranked(mixture, search.episode_scores(beside)) if episodes else {}
    compared, rivals = Estimate.against(scores, 0), Estimate.against(scores, 1)
    indices = {name: index for index, source in enumerate(sources) for name in source.names}

    def weighed(name: str) -> WeighedDataset:
        before = mixture.shares[name]
        found = WeighedDataset(name=name, own_share=before, share=before, verdict="not judged")
        if (index := indices.get(name)) is not None:
            found["share"] = before * shares[index] / initial[index] if before else 0.0
            found["verdict"] = verdicts[index]
            found["effect"], found["margin"] = (float(values[index]) for values in effects)
            if conflicts:
                mean, margin = (float(values[index]) for values in conflicts)
                found["conflict"] = {"effect": mean, "margin": margin}
            found["group_size"] = len(sources[index].names)
        if name in ranked:
            found["episodes"] = ranked[name]
        return found

    conclusion = [
        _better_rival(list(candidates), *rivals),
        _conclusion(np.allclose(shares, initial), compared.beyond_doubt()[1], bool(targets)),
        _DISPUTE if not targets and "conflicts" in verdicts else "",
    ]
    return WeighReport(
        targets=targets,
        folds=FOLDS,
        datasets=[weighed(name) for name in mixture.names],
        comparisons=[
            {"weights": name, "effect": float(mean), "margin": float(margin)}
            for name, mean, margin in zip(candidates, *compared, strict=True)
        ],
        conclusion=" ".join(filter(None, conclusion)),
    )


def require_free_page(page: Path) -> None:
    """Raise unless `page` is free, or is an earlier page of `robomix weigh`.

    The user does not name this file, so it must never replace anything else.
    """
    if page.exists() and report_title(page) != _TITLE:
        raise ConfigError(
            f"The report page would replace {page}, which `robomix weigh` did not write. Move "
            "that file, or choose another --out."
        )


def write_weights(
    mixture: Mixture, report: WeighReport, path: Path, page: Path, source: object = None
) -> None:
    """Write the mixture with the report's shares as its weights, and the report's HTML page.

    If `source`, which `mixture` was opened from, is a YAML file, its comments and layout are kept.
    """
    require_free_page(page)
    config = mixture.config.for_entries([entry.position for entry in mixture.entries])
    if config.stages:
        warn("Only the first stage's weights were learned. The later stages stay as they are.")
    fields = config.model_dump(exclude_unset=True, exclude={"datasets", "weights"})
    if config.stages:
        # A stage that starts at 0 would replace the learned weights.
        fields["stages"] = [stage for stage in fields["stages"] if stage["from"]]
    entries = [entry_fields(entry) for entry in mixture.entries]
    if all(isinstance(stage["weights"], list) for stage in fields.get("stages") or ()):
        for entry in entries:
            entry.pop("weight_factor", None)  # No weight is left for it to multiply.
    weights = [float(f"{dataset['share']:.4g}") for dataset in report["datasets"]]
    document = {"datasets": entries, "weights": weights, **fields}
    write_mixture(path, document, mixture.entries, source)
    write_report(page, title=_TITLE, weights=report)


def _checked(mixture: Mixture, targets: Sequence[str]) -> list[str]:
    mixture.require_actions()
    if weighted := [entry.name for entry in mixture.robots if entry.config.loss_weight]:
        raise ConfigError(
            f"{listing(weighted)}: `robomix weigh` counts every frame equally, so it cannot "
            "judge an entry with a loss_weight. While you weigh, remove that field, or choose the "
            "frames with keep_frames instead.",
            dataset=weighted[0],
        )
    if balanced := [entry.name for entry in mixture.robots if balanced_tasks(entry)]:
        raise ConfigError(
            f"{listing(balanced)}: `robomix weigh` counts every frame equally, so it cannot "
            "judge an entry with balance. Remove that field while you weigh. To find a weight for "
            "each task, give each task an entry with keep.task.",
            dataset=balanced[0],
        )
    targets = list(dict.fromkeys(targets))
    if len(targets) > MOST_SOURCES:
        raise ConfigError(
            f"The limit is {MOST_SOURCES} targets. Name fewer, or name none to weigh for all "
            "datasets."
        )
    for entry in map(mixture.entry, targets):
        if not isinstance(entry, RobotEntry) or len(entry.train.episodes) < 2:
            raise ConfigError(
                f"{entry.name}: a target needs actions and two training episodes, to learn from "
                "one and be scored on the other. Record more, or hold out fewer.",
                dataset=entry.name,
            )
    if idle := [name for name in targets if not mixture.shares[name]]:
        warn(
            f"{listing(idle)} has weight 0, and keeps it. The other datasets are weighed to do "
            "well on it."
        )
    return targets


def _ranked(
    mixture: Mixture, scores: dict[tuple[int, int], float]
) -> dict[str, list[RankedEpisode]]:
    by_dataset: dict[int, dict[int, float]] = defaultdict(dict)
    for (dataset, episode), score in scores.items():
        by_dataset[dataset][episode] = score
    ranked, robots = {}, mixture.robots
    for dataset, by_episode in by_dataset.items():
        excess = np.array(list(by_episode.values())) - np.median(list(by_episode.values()))
        bound = max(_LEAST_EXCESS, _DEVIATIONS * 1.4826 * float(np.median(np.abs(excess))))
        ranked[robots[dataset].name] = [
            RankedEpisode(episode=episode, excess=value, is_outlier=value > bound)
            for value, episode in sorted(
                zip(excess.tolist(), by_episode, strict=True), reverse=True
            )
        ]
    return ranked


def _better_rival(names: Sequence[str], means: Floats, margins: Floats) -> str:
    """A sentence on the simple choice that beat the learned weights, if one did.

    `means` and `margins` are each candidate's error against that of the learned weights.
    """
    rivals = sorted(row for row in zip(means, margins, names, strict=True) if row[2] in _RIVALS)
    for mean, margin, name in rivals:
        if mean + margin < 0:
            return (
                f"Proxies do best on {_RIVALS[name]}, with {-np.expm1(mean):.0%} less error than "
                "on the weights that are written. Train on both, and compare."
            )
        if name == _ALONE and mean < 0:
            return f"Proxies do at least as well on {_ALONE} as on the weights that are written."
    return ""


def _conclusion(is_unchanged: bool, sure: float, has_targets: bool) -> str:
    if is_unchanged:
        return "The evidence favours no dataset, so the mixture's own weights are kept."
    whom = "the target" if has_targets else "the worst-off dataset"
    if sure < 0:
        return f"For {whom}, proxies do better on the learned weights than on the mixture's own."
    return (
        f"Some datasets stood out, but for {whom}, proxies do no measurably better on the learned "
        "weights than on the mixture's own."
    )
