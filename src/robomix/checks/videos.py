"""Hold each episode against its videos. Nothing is downloaded, and almost nothing decoded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from robomix.checks.finding import EXCLUDE, Finding, by_message, episodes_text
from robomix.errors import DataError, listing
from robomix.media import NamedClip, VideoClip, read_frames, video_index
from robomix.mixture import RobotEntry
from robomix.sources import MissingClip

# Cutting a video often gains a frame or two at its ends.
_SLACK = 2


def check_videos(entry: RobotEntry, episodes: Sequence[int]) -> list[Finding]:
    """Videos that are absent, damaged, or of another length than their episode."""
    videos: dict[str, dict[int, VideoClip]] = defaultdict(dict)
    absent: dict[str, dict[int, MissingClip]] = defaultdict(dict)
    for key in dict.fromkeys(entry.cameras.values()):
        for episode in episodes:
            clip = entry.source.clip(episode, key)
            if isinstance(clip, VideoClip):
                videos[key][episode] = clip
            elif isinstance(clip, MissingClip):
                absent[key][episode] = clip
    is_remote = any(clip.is_remote for clips in absent.values() for clip in clips.values())
    if absent and not videos and not is_remote:
        message = "there are no videos, as after a download of actions alone."
        fix = "Only training with images needs them."
        return [Finding("note", "no_videos", "videos/", message, fix)]
    findings = list(_absences(absent, len(episodes)))
    for clips in videos.values():
        findings += _damage(clips)
    return findings


def _absences(absent: dict[str, dict[int, MissingClip]], total: int) -> Iterator[Finding]:
    lost = {
        key: [e for e, c in clips.items() if not c.can_fetch()] for key, clips in absent.items()
    }
    if any(len(lost[key]) < len(clips) for key, clips in absent.items()):
        message = "videos that are still on the Hub were not checked."
        fix = "Run `robomix cache` to download them, then check again."
        yield Finding("note", "no_videos", "videos/", message, fix)
    cameras_lacking = defaultdict(list)
    for key, lacking in lost.items():
        if lacking:
            cameras_lacking[tuple(lacking)].append(key)
    for group, keys in cameras_lacking.items():
        yield _missing(group, total, keys, absent[keys[0]][group[0]].path)


def _missing(lacking: Sequence[int], total: int, keys: list[str], path: str) -> Finding:
    count = f"{len(lacking):,} of {total:,} episodes"
    message = f"there is no video of {listing(keys)} for {count}, such as {path}."
    if 2 * len(lacking) <= total:
        return Finding.at(lacking, "error", "missing_video", message, EXCLUDE)
    # Most are absent, so they were left out on purpose; excluding them would gut the dataset.
    fix = "To train with images, download the rest, or select only episodes and cameras with video."
    return Finding.at(lacking, "warning", "missing_video", message, fix)


def _damage(clips: dict[int, VideoClip]) -> Iterator[Finding]:
    unreadable: dict[int, str] = {}
    short: dict[int, str] = {}
    one_short: dict[int, str] = {}
    long: dict[int, str] = {}
    decodable: set[str] = set()
    for episode, clip in clips.items():
        try:
            _require_whole(clip.path, decodable)
        except DataError as error:
            unreadable[episode] = str(error)
            continue
        try:
            if caveat := NamedClip(f"episode {episode}", clip).caveat():
                one_short[episode] = caveat
        except DataError as error:
            short[episode] = str(error)
            continue
        span = _span(clip)
        if span is not None and abs(span - clip.frames) > _SLACK:
            (short if span < clip.frames else long)[episode] = (
                f"episode {episode}: the table has {clip.frames} rows, but its video in "
                f"{clip.path} has {span} frames."
            )
    yield from by_message("unreadable_video", unreadable)
    if short:
        yield Finding.at(short, "error", "short_video", _first(short), EXCLUDE)
    if one_short:
        yield Finding.at(one_short, "warning", "short_video", _first(one_short), "None is needed.")
    if long:
        fix = "Rows are matched to the first frames. If rows were trimmed, trim the video alike."
        yield Finding.at(long, "warning", "long_video", _first(long), fix)


def _require_whole(path: Path, decodable: set[str]) -> None:
    index = video_index(path)
    if index.offsets is not None and (index.offsets + index.lengths).max() > path.stat().st_size:
        raise DataError(f"{path} is cut short: it lists frames past its end. Restore it.")
    if index.codec not in decodable:
        next(read_frames(path, [0], index.size))
        decodable.add(index.codec)


def _span(clip: VideoClip) -> int | None:
    """The frames that are the episode's own: its listed span in a shared file, else the file."""
    if clip.span:
        start, end = clip.span
        return None if end is None else round((end - start) * clip.fps)
    frames = video_index(clip.path).frames
    return frames if frames > clip.frames else None


def _first(messages: dict[int, str]) -> str:
    first, *others = sorted(messages)
    return messages[first] + (f" Likewise {episodes_text(others)}." if others else "")
