"""Hold each episode against its pictures, by the rules of the stream. Nothing is downloaded."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from robomix import progress
from robomix.checks.finding import EXCLUDE, Finding, Survey, by_message, episodes_text
from robomix.engine import Engine
from robomix.errors import DataError, listing
from robomix.media import Clip, NamedClip, VideoClip, read_frames, video_index
from robomix.mixture import Entry, RobotEntry, VqaEntry
from robomix.records import Severity
from robomix.sources import MissingClip, Suspicion

# Only whether a picture decodes matters here, and a small one costs least.
_BOX = (8, 8)
_VQA_ROWS_PER_TASK = 512


def check_videos(
    survey: Survey, entry: RobotEntry, episodes: Sequence[int], *, are_needed: bool
) -> None:
    """Videos that are absent, cut short, of another length than their episode, or another's.

    Videos that were left out on purpose are an error only if they `are_needed`.
    """
    videos: dict[str, dict[int, VideoClip]] = defaultdict(dict)
    absent: dict[str, dict[int, MissingClip]] = defaultdict(dict)
    for key in dict.fromkeys(entry.cameras.values()):
        for episode in episodes:
            clip = entry.source.clip(episode, key)
            if isinstance(clip, MissingClip):
                absent[key][episode] = clip
                continue
            survey.has_pictures = True
            if isinstance(clip, VideoClip):
                videos[key][episode] = clip
    lost = {
        key: [e for e, c in clips.items() if not c.can_fetch()] for key, clips in absent.items()
    }
    if any(len(lost[key]) < len(clips) for key, clips in absent.items()):
        message = "videos that are still on the Hub were not checked."
        fix = "Run `robomix cache` to download them, then check again."
        survey.findings.append(Finding("note", "no_videos", "videos/", message, fix))
        survey.has_pictures = True
    survey.lacks_videos = bool(absent) and not survey.has_pictures
    if survey.lacks_videos:
        message = "there are no videos, as after a download of actions alone."
        fix = "Only training with images needs them."
        severity: Severity = "error" if are_needed else "note"
        survey.findings.append(Finding(severity, "no_videos", "videos/", message, fix))
        return
    cameras_lacking = defaultdict(list)
    for key, lacking in lost.items():
        if lacking:
            cameras_lacking[tuple(lacking)].append(key)
    for group, keys in cameras_lacking.items():
        path = absent[keys[0]][group[0]].path
        survey.findings.append(_missing(group, len(episodes), keys, path, are_needed))
    for key, clips in videos.items():
        survey.findings += _lengths(clips)
        suspicions = getattr(entry.source, "suspicions", lambda _: ())(key)
        survey.findings += [_suspect(suspicion, clips) for suspicion in suspicions]


def decode_all(entries: Sequence[Entry], surveys: dict[str, Survey], engine: Engine) -> None:
    """Decode every picture that is on this machine: damage inside a frame shows in no other way."""
    failures: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    pictured = [entry for entry in entries if surveys[entry.name].has_pictures]
    with progress.task("Decoding pictures", sum(map(_pictures, pictured))) as advance:
        for task, failed in engine.map(_decode, _tasks(pictured, surveys)):
            for episode, message in failed.items():
                failures[task.name, task.kind].setdefault(episode, message)
            advance(task.pictures)
    for (name, kind), messages in failures.items():
        surveys[name].findings += by_message(kind, messages)


class _Label(NamedTuple):
    name: str
    # The kind of finding that a failure is.
    kind: str
    pictures: int


_Task = tuple[_Label, int, Clip] | tuple[_Label, list[int], VqaEntry]


def _pictures(entry: Entry) -> int:
    return entry.whole.frames * (len(entry.cameras) if isinstance(entry, RobotEntry) else 1)


def _tasks(entries: Iterable[Entry], surveys: dict[str, Survey]) -> Iterator[_Task]:
    for entry in entries:
        excluded = {
            episode for finding in surveys[entry.name].findings for episode in finding.excluded
        }
        episodes = [episode for episode in entry.whole.episodes.tolist() if episode not in excluded]
        if isinstance(entry, VqaEntry):
            for first in range(0, len(episodes), _VQA_ROWS_PER_TASK):
                rows = episodes[first : first + _VQA_ROWS_PER_TASK]
                yield _Label(entry.name, "unreadable_image", len(rows)), rows, entry
            continue
        for key in dict.fromkeys(entry.cameras.values()):
            for episode in episodes:
                if not isinstance(clip := entry.source.clip(episode, key), MissingClip):
                    kind = "unreadable_video" if isinstance(clip, VideoClip) else "unreadable_image"
                    yield _Label(entry.name, kind, clip.frames), episode, NamedClip(key, clip)


def _decode(task: _Task) -> tuple[_Label, dict[int, str]]:
    """The engine's task. Returns each episode, or VQA row, that fails, with the reason."""
    label, which, source = task
    if isinstance(source, VqaEntry):
        assert isinstance(which, list)
        readers = {row: source.source.images([row], _BOX) for row in which}
    else:
        assert isinstance(which, int)
        readers = {which: source.read(range(source.frames), _BOX)}
    failed = {}
    for episode, images in readers.items():
        try:
            for _ in images:
                pass
        except DataError as error:
            failed[episode] = str(error)
    return label, failed


def _missing(
    lacking: Sequence[int], total: int, keys: list[str], path: str, are_needed: bool
) -> Finding:
    count = f"{len(lacking):,} of {total:,} episodes"
    message = f"there is no video of {listing(keys)} for {count}, such as {path}."
    fix = "To train with images, download the rest, or select only episodes and cameras with video."
    if len(lacking) == total:
        # The stream masks such a camera, and goes on with the others.
        return Finding.at(lacking, "warning", "missing_video", message, fix)
    if are_needed or 2 * len(lacking) <= total:
        return Finding.at(lacking, "error", "missing_video", message, EXCLUDE)
    # Most are absent, so they were left out on purpose, and fitting does not need them.
    return Finding.at(lacking, "warning", "missing_video", message, fix).excluding()


def _suspect(suspicion: Suspicion, clips: dict[int, VideoClip]) -> Finding:
    if episodes := clips.keys() & suspicion.episodes:
        message = f"{suspicion.message} These may show another episode's pictures."
        fix = "Correct the pointers under meta/, or exclude the episodes, as --write does."
        return Finding.at(episodes, "error", "suspect_pointers", message, fix)
    fix = "No selected episode seems to be affected. Delete what is left over."
    return Finding("warning", "suspect_pointers", "videos/", suspicion.message, fix)


def _lengths(clips: dict[int, VideoClip]) -> Iterator[Finding]:
    unreadable: dict[int, str] = {}
    short: dict[int, str] = {}
    one_short: dict[int, str] = {}
    guessed: dict[int, str] = {}
    timed: dict[int, str] = {}
    decodable: set[str] = set()
    for episode, clip in clips.items():
        try:
            _require_whole(clip.path, decodable)
        except DataError as error:
            unreadable[episode] = str(error)
            continue
        try:
            match = clip.match()
        except DataError as error:
            short[episode] = str(error)
            continue
        if mismatch := clip.mismatch():
            (guessed if match.by == "guess" else one_short)[episode] = mismatch
        elif match.by == "timestamp":
            timed[episode] = f"{clip.counts(match.present)}, so each row gets the nearest in time."
    yield from by_message("unreadable_video", unreadable)
    if short:
        yield Finding.at(short, "error", "short_video", _first(short), EXCLUDE)
    if one_short:
        yield Finding.at(one_short, "warning", "short_video", _first(one_short), "None is needed.")
    if guessed:
        fix = "Rows are taken to start with the video. If they do not, correct the timestamps."
        yield Finding.at(guessed, "warning", "long_video", _first(guessed), fix)
    if timed:
        yield Finding.at(timed, "note", "long_video", _first(timed), "None is needed.")


def _require_whole(path: Path, decodable: set[str]) -> None:
    index = video_index(path)
    if index.offsets is not None and (index.offsets + index.lengths).max() > path.stat().st_size:
        raise DataError(f"{path} is cut short: it lists frames past its end. Restore it.")
    if index.codec not in decodable:
        next(read_frames(path, [0], _BOX))
        decodable.add(index.codec)


def _first(messages: dict[int, str]) -> str:
    first, *others = sorted(messages)
    likewise = f" Likewise {episodes_text(others)}." if others else ""
    return f"episode {first}: {messages[first]}{likewise}"
