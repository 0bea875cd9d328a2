"""From the proxies' errors to shares.

A dataset with a share of 1% changes a proxy too little to measure. So each is *probed*: a proxy
gets half of its samples from that dataset and half from the mixture, and is compared with one on
the mixture alone. That is its *effect*.

Even a valid dataset has a bad effect if it shows another task, as it takes room. So each probe has
a *control*, which is told which samples are that dataset's and can keep them apart. What the probe
loses against its control is the dataset's *conflict*: its actions contradict the target's. A
conflict takes a share away, and an effect only shifts it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomix.base.progress import Advance
from robomix.base.properties import cached_property
from robomix.tools.weigh.examples import FOLDS, Examples
from robomix.tools.weigh.proxies import Proxies, score
from robomix.transforms import Floats

_ROUNDS, _WORST_OFF_ROUNDS = 3, 6
_UNCLEAR = "no clear effect"
_DOSE, _RANKING_DOSE = 0.5, 0.85
# Valid recordings of one task conflict by up to this much.
_HARMLESS = 0.045
# These change a share by a factor of e: a conflict beyond that, an effect, and an early hint.
_CONFLICT_SCALE, _EFFECT_SCALE, _HINT_SCALE = 0.015, 0.1, 0.05
# The logarithm of the greatest factor that an effect gives.
_MOST_SHIFT = 1.3
# Student's t for 95% with the folds' four degrees of freedom.
_STANDARD_ERRORS = 2.78


class Estimate(NamedTuple):
    """Differences of scores: their means over the folds, and the half widths of 95% intervals."""

    mean: Floats
    margin: Floats

    @classmethod
    def of(cls, by_fold: Sequence[Floats]) -> "Estimate":
        error = np.std(by_fold, axis=0, ddof=1) / np.sqrt(len(by_fold))
        return cls(np.mean(by_fold, axis=0), _STANDARD_ERRORS * error)

    @classmethod
    def against(cls, scores: Floats, reference: int) -> "Estimate":
        """Each column of `(folds, candidates)` scores, less the `reference` column."""
        return cls.of(list(scores - scores[:, [reference]]))

    def beyond_doubt(self) -> Floats:
        """The end of each interval that is nearer to 0; 0 if it spans that."""
        return np.sign(self.mean) * np.maximum(np.abs(self.mean) - self.margin, 0)

    def likely(self) -> Floats:
        """The same for an interval of half the width, which leaves 12% on each side."""
        return self._replace(margin=self.margin / 2).beyond_doubt()


class Outcome(NamedTuple):
    """The result of a search. Each field has one item per source."""

    shares: Floats
    verdicts: list[str]
    effects: Estimate
    conflicts: Estimate | None = None


class Search:
    """Searches for better shares of the sources by training proxies.

    `initial` are the mixture's own shares, `(sources,)`, and `targets` are the indices of the
    sources to do well on.
    """

    def __init__(
        self,
        examples: Examples,
        initial: Floats,
        targets: Sequence[int],
        seed: int,
        advance: Advance,
    ) -> None:
        self._examples = examples
        self._initial = initial
        self._seed = seed
        self._advance = advance
        self._targets = list(targets)

    def for_targets(self) -> Outcome:
        """Find the shares that lower the error on the targets.

        The worst conflict hides smaller ones. So the early rounds follow every hint, to find a good
        base mixture for the probes, and only the last round decides.
        """
        base = self._initial
        count = len(base)
        for number in range(_ROUNDS - 1):
            probes = self._probes(base) if number else self._initial_probes
            scores = np.mean([self._on_targets(fold, count + 1) for fold in probes], axis=0)[1:]
            base = _normalized(self._initial * np.exp((scores.min() - scores) / _HINT_SCALE))
        probes = self._probes(base, with_controls=True)
        scores = np.array([self._on_targets(fold, 2 * count + 1) for fold in probes])
        plain, marked = np.split(scores[:, 1:], 2, axis=1)
        effects = Estimate.of(list(plain - scores[:, :1]))
        conflicts = Estimate.of(list(plain - marked))
        harm = np.maximum(conflicts.likely() - _HARMLESS, 0)
        shifts = np.clip(-effects.likely() / _EFFECT_SCALE, -_MOST_SHIFT, _MOST_SHIFT)
        # A target is what the weights are for, even where others stand in for it well.
        harm[self._targets], shifts[self._targets] = 0, np.maximum(shifts[self._targets], 0)
        if not (harm.any() or (np.abs(effects.beyond_doubt()) > _HARMLESS).any()):
            shifts[:] = 0
        shares = _normalized(
            self._initial * np.exp(shifts - np.minimum(harm / _CONFLICT_SCALE, 30))
        )
        kinds = {"conflicts": harm > 0, "helps": shifts > 0, "takes room": shifts < 0}
        return Outcome(
            shares, np.select([*kinds.values()], [*kinds], _UNCLEAR).tolist(), effects, conflicts
        )

    def for_the_worst_off(self) -> Outcome:
        """Find the shares that help the source whose error most exceeds that of its own probe.

        As in Re-Mix, the excess counts and not the error, which noise would keep high. But a
        faulty source has an excess too, because the others contradict it. Nothing here tells which
        side is right, so a source that conflicts with any other is never raised.
        """
        shares, excesses = self._initial, []
        for number in range(_WORST_OFF_ROUNDS):
            excesses.append(Estimate.of(list(self._on_each([shares])[:, 0] - self._best)))
            steps = np.maximum(excesses[-1].beyond_doubt(), 0) / _EFFECT_SCALE
            steps[self._is_disputed] = 0
            # Ever smaller steps, or the shares would swing between the worst two.
            shares = _normalized(shares * np.exp(steps / max(steps.max(), 1) / (1 + number / 2)))
        kinds = {"conflicts": self._is_disputed, "behind": excesses[0].beyond_doubt() > 0}
        verdicts = np.select([*kinds.values()], [*kinds], _UNCLEAR).tolist()
        return Outcome(shares, verdicts, excesses[0], self._worst_conflicts)

    def compare(self, candidates: Sequence[Floats]) -> Floats:
        """`(folds, candidates)` scores: on the targets, or else each one's worst excess."""
        if self._targets:
            trained = self._trained(np.array(candidates), self._seed + 1)
            return np.array([self._on_targets(fold, len(candidates)) for fold in trained])
        excess = self._on_each(candidates) - self._best[:, None]
        if not self._is_disputed.all():
            excess = excess[..., ~self._is_disputed]
        return excess[:, range(len(candidates)), excess.mean(axis=0).argmax(axis=1)]

    def episode_scores(self, beside: Floats) -> dict[tuple[int, int], float]:
        """By dataset and episode: the error there of a proxy on its dataset's other episodes.

        The shares `beside` give it a little more to learn from.
        """
        examples, found = self._examples, {}
        shares = (1 - _RANKING_DOSE) * beside + _RANKING_DOSE * np.eye(len(beside))
        for proxies in self._trained(shares, self._seed):
            for source in range(len(self._initial)):
                rows = proxies.unseen(source)
                rows = rows[np.lexsort((examples.episodes[rows], examples.datasets[rows]))]
                keys = np.stack([examples.datasets[rows], examples.episodes[rows]], axis=1)
                distinct, starts = np.unique(keys, axis=0, return_index=True)
                errors, present = proxies.errors(source, rows), examples.present[rows]
                parts = (np.split(values, starts[1:]) for values in (errors, present))
                for (dataset, episode), *arrays in zip(distinct.tolist(), *parts, strict=True):
                    found[dataset, episode] = score(*arrays)
        return found

    @cached_property
    def _initial_probes(self) -> list[Proxies]:
        return self._probes(self._initial, with_controls=not self._targets)

    @cached_property
    def _worst_conflicts(self) -> Estimate:
        """Each source's conflict with the other source that it contradicts most."""
        count = len(self._initial)
        sources = range(count)
        probes = range(1, 2 * count + 1)
        scores = np.array(
            [[fold.scores(probes, n) for n in sources] for fold in self._initial_probes]
        )
        # By fold, the source that is scored, and the source that is probed.
        plain, marked = np.split(scores, 2, axis=2)
        conflicts = Estimate.of(
            list((plain - marked) * (1 - np.eye(count)) * (self._initial > 0)[:, None])
        )
        worst = conflicts.likely().argmax(axis=0)
        return Estimate(conflicts.mean[worst, sources], conflicts.margin[worst, sources])

    @cached_property
    def _is_disputed(self) -> NDArray[np.bool_]:
        return self._worst_conflicts.likely() > _HARMLESS

    @cached_property
    def _best(self) -> Floats:
        """`(folds, sources)`: the score on each source of its own probe."""
        sources = range(len(self._initial))
        return np.array(
            [[fold.scores([1 + n], n)[0] for n in sources] for fold in self._initial_probes]
        )

    def _probes(self, shares: Floats, *, with_controls: bool = False) -> list[Proxies]:
        """For each fold: a proxy on `shares`, each source's probe, then maybe their controls."""
        probes = (1 - _DOSE) * shares + _DOSE * np.eye(len(shares))
        rows = [shares, probes]
        marked = [-1] * (1 + len(shares))
        if with_controls:
            rows.append(probes)
            marked += range(len(shares))
        return self._trained(np.vstack(rows), self._seed, marked)

    def _trained(self, shares: Floats, seed: int, marked: Sequence[int] = ()) -> list[Proxies]:
        marks = np.array(marked or [-1] * len(shares))
        return [
            Proxies(self._examples, shares, marks, n, seed, self._advance) for n in range(FOLDS)
        ]

    def _on_targets(self, proxies: Proxies, count: int) -> Floats:
        return np.mean([proxies.scores(range(count), target) for target in self._targets], axis=0)

    def _on_each(self, candidates: Sequence[Floats]) -> Floats:
        """`(folds, candidates, sources)`."""
        numbers, sources = range(len(candidates)), range(len(self._initial))
        trained = self._trained(np.array(candidates), self._seed)
        scores = np.array([[fold.scores(numbers, n) for n in sources] for fold in trained])
        return scores.swapaxes(1, 2)


def proxies_needed(sources: int, has_targets: bool, ranks: bool) -> int:
    """How many proxies the search, the comparison and any ranking of episodes will train."""
    rounds = _ROUNDS * (sources + 1) + sources if has_targets else 2 * sources + _WORST_OFF_ROUNDS
    return FOLDS * (rounds + 5 + sources * ranks)


def _normalized(weights: Floats) -> Floats:
    return weights / weights.sum()
