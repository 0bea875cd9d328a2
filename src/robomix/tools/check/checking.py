"""Check a whole mixture: open it as training does, then look at what would not stop training."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from robomix.base import progress
from robomix.base.errors import KINDS, DataError, RobomixError
from robomix.bundle.pooling import LoadedMixture, examples, without_entries
from robomix.engine import Engine
from robomix.media import Augmentation
from robomix.mixture import (
    Mixture,
    Opening,
    RobotEntry,
    members_by_head,
    open_entries,
    split_entries,
    text_oddities,
    unseen_values,
    warn_about_separate_heads,
)
from robomix.mixture.config import MixtureConfig
from robomix.sources import Fault, Oddity
from robomix.storage import Json
from robomix.stream import augmentation_numbers, require_slots
from robomix.tools.check import cross_dataset
from robomix.tools.check.action_values import check_signals, episode_digests
from robomix.tools.check.decoding import decode_all
from robomix.tools.check.finding import (
    EXCLUDE,
    SEVERITIES,
    Finding,
    FrameRange,
    Severity,
    Survey,
    by_message,
    episodes_text,
)
from robomix.tools.check.head_mismatches import disagreements
from robomix.tools.check.placeholders import check_placeholders
from robomix.tools.check.timestamps import check_timestamps
from robomix.tools.check.videos import check_videos, unchecked

FORMAT_VERSION = 1
# A fault has no field for its frame, but a message that knows the frame starts like this.
_FAULTY_FRAME = re.compile(r"episode \d+, frame (\d+)")


@dataclass(frozen=True)
class Result:
    """The findings of a check, and the part of the mixture that is usable."""

    config: MixtureConfig
    # Errors first; then in the order of the entries.
    findings: list[Finding]
    # The usable entries over their episodes with valid rows; None if nothing is left to train on.
    mixture: Mixture | None
    # What `check_mixture` was told about images.
    images: bool | None = None

    @property
    def counts(self) -> Counter[str]:
        return Counter(finding.severity for finding in self.findings)

    def to_json(self) -> Json:
        """What `robomix check --json` prints."""
        counts = self.counts
        return {
            "format_version": FORMAT_VERSION,
            "datasets": len(self.config.datasets),
            "errors": counts["error"],
            "warnings": counts["warning"],
            "notes": counts["note"],
            "findings": [finding.to_json() for finding in self.findings],
        }


def check_mixture(
    config: MixtureConfig,
    engine: Engine,
    *,
    images: bool | None = None,
    quick: bool = False,
    openings: Sequence[Opening] | None = None,
    valid_clips: set[str] | None = None,
) -> Result:
    """Find every fault in the mixture's data. This raises only if the mixture file is invalid.

    Args:
        images: whether training will read images. By default, videos that exist are checked,
            and videos that were left out on purpose are no error.
        quick: check videos by their frame index, without decoding every image.
        openings: the result of `open_entries` with `drop_faulty`, if the caller has it already.
        valid_clips: the addresses of the colour clips that an earlier check has decoded. They are
            not decoded again, and this check adds to the set.
    """
    openings = openings or open_entries(config, engine, drop_faulty=True)
    surveys = _surveys(openings, config, engine, images)
    usable = [o.entry for o in openings if o.entry and surveys[o.name].is_usable]
    robots = [entry for entry in usable if isinstance(entry, RobotEntry)]
    has_images = any(surveys[entry.name].has_images for entry in usable)
    if has_images and not quick:
        decode_all(usable, surveys, engine, remote=bool(images), valid_clips=valid_clips)
    findings = [finding.of(name) for name, survey in surveys.items() for finding in survey.findings]
    findings += cross_dataset.duplicates(robots, surveys)
    findings += cross_dataset.near_copies(robots, surveys, engine)
    for members in members_by_head(robots).values():
        findings += disagreements(members, surveys, config, with_hints=True)
    findings += cross_dataset.namesakes(robots)
    findings += [
        _oddity_finding(oddity, "warning", "texts").of(robots[0].name)
        for oddity in unseen_values(robots)
    ]
    findings += cross_dataset.camera_orders(robots) if images is not False else ()
    configs = {opening.name: opening.config for opening in openings}
    findings = [f for f in findings if not f.is_accepted_by(configs[f.dataset])]
    warn_about_separate_heads(robots)

    mixture = None
    try:
        mixture = (
            LoadedMixture(config, split_entries(usable, config, engine), {}) if usable else None
        )
        if mixture:
            mixture.require_actions()
    except RobomixError as error:
        mixture = None
        findings.append(
            Finding(
                "error",
                "unusable_mixture",
                "mixture",
                str(error),
                "Fix this, then run the check again.",
            )
        )
    positions = {opening.name: opening.position for opening in openings}
    findings.sort(key=lambda f: (SEVERITIES.index(f.severity), positions.get(f.dataset, -1)))
    return Result(config, findings, mixture, images)


def survey_entries(
    config: MixtureConfig, engine: Engine, images: bool | None, *, is_partial: bool = False
) -> tuple[list[Opening], dict[str, Survey]]:
    """Open and check each entry on its own, without decoding every image.

    Returns the opened entries, without their faulty episodes, and each entry's survey by name.
    `is_partial` is that of `open_entries`.
    """
    openings = open_entries(config, engine, drop_faulty=True, is_partial=is_partial)
    return openings, _surveys(openings, config, engine, images)


def _surveys(
    openings: Sequence[Opening], config: MixtureConfig, engine: Engine, images: bool | None
) -> dict[str, Survey]:
    done = engine.map(partial(_survey, without_entries(config), images), openings)
    return {s.name: s for s in progress.track(done, "Checking datasets", len(openings))}


def _survey(config: MixtureConfig, images: bool | None, opening: Opening) -> Survey:
    """Run every check that needs only this entry. An error that stops them becomes a finding."""
    survey = Survey(opening.name)
    error = opening.error
    survey.findings += [
        finding.in_frames(_faulty_frames(opening.faults, finding.kind))
        for finding in _fault_findings(opening.faults)
    ]
    if opening.info:
        survey.findings += [
            _oddity_finding(oddity, "warning", "metadata") for oddity in opening.info.oddities
        ]
        survey.findings += [_oddity_finding(note, "note", "topics") for note in opening.info.notes]
    try:
        if isinstance(opening.entry, RobotEntry):
            _inspect(survey, opening.entry, opening.readable, config, images)
        elif opening.entry:
            # The split reads the stored images. One entry must not fail it for all.
            _ = opening.entry.source.groups
        if opening.entry and images is not False:
            if augmentation := Augmentation.of(opening.config.image_transforms, opening.name):
                augmentation_numbers(opening.entry, augmentation)
            survey.has_images |= opening.config.is_vqa
    except (RobomixError, OSError) as raised:
        error = error or DataError(str(raised))
    if error:
        message = str(error).removeprefix(f"{opening.name}: ")
        fix = "Fix the entry or remove it. --write saves a copy of the mixture without it."
        survey.findings.append(Finding("error", opening.error_kind, "whole entry", message, fix))
        survey.is_usable = False
    # Dropped here already, so that an accepted finding spares no episode from the later checks.
    survey.findings = [f for f in survey.findings if not f.is_accepted_by(opening.config)]
    return survey


def _inspect(
    survey: Survey,
    entry: RobotEntry,
    readable: list[int],
    config: MixtureConfig,
    images: bool | None,
) -> None:
    survey.findings += [
        _oddity_finding(oddity, "warning" if oddity.kind == "other_prompt" else "note", "columns")
        for oddity in entry.roles.oddities
    ]
    unknown = entry.columns.load()["unknown_ids"] if entry.whole.frames else []
    if unknown:
        message = (
            f"the task table lacks {examples(f'{ids} in episode {e}' for e, _, ids in unknown)}."
        )
        episodes = [episode for episode, *_ in unknown]
        finding = Finding.at(episodes, "error", "unknown_task", message, EXCLUDE)
        survey.findings.append(finding.in_frames(FrameRange(e, f, f) for e, f, _ in unknown))
    survey.findings += check_timestamps(entry, readable)
    if images is not False:
        require_slots(entry)
        try:
            check_videos(survey, entry, readable, are_needed=bool(images))
        except DataError as error:
            survey.findings.append(unchecked(readable, "error", error))
    if entry.whole.frames:
        for oddity, episodes in text_oddities(entry):
            place = episodes_text(episodes) if episodes else "texts"
            survey.findings.append(
                replace(_oddity_finding(oddity, "warning", place), episodes=tuple(episodes))
            )
        if not unknown:
            survey.findings += check_placeholders(entry)
        survey.measure(entry, config)
        survey.findings += check_signals(entry.as_frames, survey.summaries)
        survey.digests = episode_digests(entry)


def _fault_findings(faults: Sequence[Fault]) -> Iterator[Finding]:
    """Findings for the faults met while opening: those of whole files first, then those of rows."""
    by_kind: dict[str, dict[int, str]] = defaultdict(dict)
    for episode, kind, message in sorted(faults):
        by_kind[kind][episode] = message
    malformed, not_finite = by_kind.pop("malformed_rows", {}), by_kind.pop("not_finite", {})
    for kind, messages in sorted(by_kind.items()):
        if kind in ("unmatched_rows", "invalid_weight"):
            # One table or column is wrong, and not a file of each episode.
            yield Finding.at(messages, "error", kind, messages[min(messages)], KINDS[kind].fix)
        else:
            yield from by_message(kind, messages)
    if malformed:
        yield Finding.at(malformed, "error", "malformed_rows", malformed[min(malformed)], EXCLUDE)
    if not_finite:
        message = f"{examples(not_finite.values())}."
        yield Finding.at(not_finite, "error", "not_finite", message, EXCLUDE)


def _faulty_frames(faults: Sequence[Fault], kind: str) -> Iterator[FrameRange]:
    for fault in faults:
        if fault.kind == kind and (found := _FAULTY_FRAME.match(fault.message)):
            yield FrameRange(int(fault.episode), int(found[1]), int(found[1]))


def _oddity_finding(oddity: Oddity, severity: Severity, place: str) -> Finding:
    return Finding(severity, oddity.kind, place, oddity.message, oddity.fix)
