"""Hold each episode against its videos. Nothing is downloaded, and almost nothing decoded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from robomix.checks.finding import EXCLUDE, Finding, episodes_text
from robomix.checks.rows import by_message
from robomix.errors import DataError, listing
from robomix.media import VideoClip, read_frames, video_index
from robomix.sources.lerobot.dataset import Dataset

# Cutting a video often gains a frame or two at its ends.
_SLACK = 2


def check_videos(
    dataset: Dataset, episodes: Sequence[int], cameras: Sequence[str]
) -> list[Finding]:
    keys = [key for key in dict.fromkeys(cameras) if dataset.cameras[key] == "video"]
    found = {key: _clips(dataset, episodes, key) for key in keys}
    if keys and episodes and not any(found.values()) and not _is_from_hub(dataset):
        message = "there are no videos, as after a download of actions alone."
        fix = "Only training with images needs them."
        return [Finding("note", "no_videos", "videos/", message, fix)]
    findings = list(_absences(dataset, episodes, found))
    for key, clips in found.items():
        findings += _damage(dataset, key, clips)
    return findings


def _is_from_hub(dataset: Dataset) -> bool:
    return dataset.hub is not None and dataset.hub.commit is not None


def _clips(dataset: Dataset, episodes: Sequence[int], key: str) -> dict[int, VideoClip]:
    """Each episode's clip, where its video is on disk."""
    clips = {}
    for episode, frames in zip(episodes, dataset.lengths(episodes), strict=True):
        names, start = dataset.video_candidates(episode, key)
        if path := next((p for name in names if (p := dataset.root / name).is_file()), None):
            clips[episode] = VideoClip(f"episode {episode}", path, start, frames)
    return clips


def _absences(
    dataset: Dataset, episodes: Sequence[int], found: dict[str, dict[int, VideoClip]]
) -> Iterator[Finding]:
    absent = {key: [e for e in episodes if e not in clips] for key, clips in found.items()}
    if dataset.hub and _is_from_hub(dataset) and any(absent.values()):
        in_repo = set(dataset.hub.listing())
        lost = {
            key: [e for e in lacking if in_repo.isdisjoint(dataset.video_candidates(e, key)[0])]
            for key, lacking in absent.items()
        }
        if lost != absent:
            message = "videos that are still on the Hub were not checked."
            fix = "Run `robomix cache` to download them, then check again."
            yield Finding("note", "no_videos", "videos/", message, fix)
        absent = lost
    cameras_lacking = defaultdict(list)
    for key, lacking in absent.items():
        if lacking:
            cameras_lacking[tuple(lacking)].append(key)
    for group, keys in cameras_lacking.items():
        yield _missing(dataset, group, len(episodes), keys)


def _missing(dataset: Dataset, lacking: Sequence[int], total: int, keys: list[str]) -> Finding:
    path = dataset.root / dataset.video_candidates(lacking[0], keys[0])[0][0]
    count = f"{len(lacking):,} of {total:,} episodes"
    message = f"there is no video of {listing(keys)} for {count}, such as {path}."
    if 2 * len(lacking) <= total:
        return Finding.at(lacking, "error", "missing_video", message, EXCLUDE)
    # Most are absent, so they were left out on purpose; excluding them would gut the dataset.
    fix = "To train with images, download the rest, or select only episodes and cameras with video."
    return Finding.at(lacking, "warning", "missing_video", message, fix)


def _damage(dataset: Dataset, key: str, clips: dict[int, VideoClip]) -> Iterator[Finding]:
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
            if caveat := clip.caveat():
                one_short[episode] = caveat
        except DataError as error:
            short[episode] = f"{clip.place}: {error}"
            continue
        span = _span(dataset, episode, key, clip)
        if span is not None and abs(span - clip.frames) > _SLACK:
            (short if span < clip.frames else long)[episode] = (
                f"{clip.place}: the table has {clip.frames} rows, but its video in {clip.path} "
                f"has {span} frames."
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


def _span(dataset: Dataset, episode: int, key: str, clip: VideoClip) -> int | None:
    """The frames that are the episode's own: its listed span in a shared file, else the file."""
    pointers = dataset.index.videos.get(key)
    pointer: list[Any] | None = pointers[dataset.slot(episode)] if pointers else None
    if pointer:
        return None if pointer[3] is None else round((pointer[3] - pointer[2]) * dataset.fps)
    frames = video_index(clip.path).frames
    return frames if frames > clip.frames else None


def _first(messages: dict[int, str]) -> str:
    first, *others = sorted(messages)
    return messages[first] + (f" Likewise {episodes_text(others)}." if others else "")
