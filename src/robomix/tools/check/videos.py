"""Checks that each episode's videos exist and match its rows, by the same rules as the stream."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from robomix.base.errors import DataError, listing
from robomix.media import Clip, VideoClip, is_local, suspect_video_fix, video_index
from robomix.mixture import RobotEntry
from robomix.sources import (
    MissingClip,
    Suspicion,
    misplaced_videos,
    recorded_source,
    surplus_frames,
    suspicions,
)
from robomix.storage import AnyPath
from robomix.stream import named_clip, require_depth, require_image_count, require_no_depth
from robomix.tools.check.decoding import BOX
from robomix.tools.check.finding import (
    EXCLUDE,
    NO_FIX,
    Finding,
    Severity,
    Survey,
    by_message,
    episodes_text,
)


def check_videos(
    survey: Survey, entry: RobotEntry, episodes: Sequence[int], *, are_needed: bool
) -> None:
    """Add findings for videos that are missing, truncated, of the wrong length or misassigned.

    Videos that were left out on purpose are an error, and remote ones are read, only if they
    `are_needed`.
    """
    videos: dict[str, dict[int, VideoClip]] = defaultdict(dict)
    absent: dict[str, dict[int, MissingClip]] = defaultdict(dict)
    miscounted: dict[int, str] = {}
    has_unread = False
    for key in entry.read_cameras:
        is_first = True
        for episode in episodes:
            clip = entry.source.clip(episode, key)
            if isinstance(clip, MissingClip):
                absent[key][episode] = clip
                continue
            survey.has_images = True
            is_read = are_needed or is_local(clip)
            has_unread |= not is_read
            try:
                require_image_count(entry, episode, key, clip)
            except DataError as error:
                miscounted.setdefault(episode, str(error))
            if is_first and is_read and episode not in miscounted:
                survey.findings += _wrong_kind(entry, episode, key, clip)
                is_first = False
            if isinstance(clip, VideoClip) and is_read:
                videos[key][episode] = clip
    survey.findings += by_message("image_count", miscounted)
    if has_unread:
        message = "remote images were not read."
        fix = "To download and check them, pass --images."
        survey.findings.append(Finding("note", "no_videos", "videos/", message, fix))
    try:
        _check_absent(survey, absent, len(episodes), are_needed)
    except DataError as error:
        # The Hub may only be out of reach just now.
        survey.findings.append(unchecked(episodes, "warning", error))
    for key, clips in videos.items():
        survey.findings += _lengths(clips)
        signs = [*suspicions(entry.source, key), *_misplaced(entry, key, clips)]
        survey.findings += [_suspect(suspicion, clips) for suspicion in signs]


def unchecked(episodes: Sequence[int], severity: Severity, error: DataError) -> Finding:
    message = f"the videos could not be checked: {error}"
    fix = "Fix that before training with images."
    return Finding.at(episodes, severity, "videos_unchecked", message, fix)


def _wrong_kind(entry: RobotEntry, episode: int, key: str, clip: Clip) -> Iterator[Finding]:
    """Depth that is read as colour, or a depth feature that does not give metres."""
    try:
        if key in entry.used_cameras:
            require_no_depth(entry, key, clip)
        if key in entry.roles.depth_cameras:
            require_depth(replace(named_clip(entry, episode, key, clip), place=key))
    except DataError as error:
        yield Finding(
            "error",
            error.kind or "unusable_entry",
            key,
            str(error),
            "Correct this, then run the check again.",
        )


def _check_absent(
    survey: Survey, absent: dict[str, dict[int, MissingClip]], total: int, are_needed: bool
) -> None:
    lost = {
        key: [e for e, c in clips.items() if not c.can_fetch()] for key, clips in absent.items()
    }
    if any(len(lost[key]) < len(clips) for key, clips in absent.items()):
        message = "videos that are still on the Hub were not checked."
        fix = "Run `robomix cache` to download them, then check again."
        survey.findings.append(Finding("note", "no_videos", "videos/", message, fix))
        survey.has_images = True
    survey.lacks_videos = bool(absent) and not survey.has_images
    if survey.lacks_videos:
        message = "there are no videos. Perhaps only the actions were downloaded."
        severity: Severity = "error" if are_needed else "note"
        fix = "Only training with images needs them."
        if are_needed:
            fix = 'Download them, or give the entry "cameras": [] to train on it without images.'
        survey.findings.append(Finding(severity, "no_videos", "videos/", message, fix))
        return
    cameras_lacking = defaultdict(list)
    for key, lacking in lost.items():
        if lacking:
            cameras_lacking[tuple(lacking)].append(key)
    for group, keys in cameras_lacking.items():
        path = absent[keys[0]][group[0]].path
        survey.findings.append(_missing(group, total, keys, path, are_needed))


def _missing(
    lacking: Sequence[int], total: int, keys: list[str], path: str, are_needed: bool
) -> Finding:
    if len(lacking) == total:
        message = f"there is no video of {listing(keys)} at all, such as {path}."
        fix = 'Training masks such a camera. Download its videos, or choose others with "cameras".'
        return Finding.at(lacking, "warning", "missing_video", message, fix)
    count = f"{len(lacking):,} of {total:,} episodes"
    message = f"there is no video of {listing(keys)} for {count}, such as {path}."
    if are_needed or 2 * len(lacking) <= total:
        return Finding.at(lacking, "error", "missing_video", message, EXCLUDE)
    # Most are absent, so they were left out on purpose, and fitting does not need them.
    fix = "To train with images, download the rest, or exclude these episodes, as --write does."
    return Finding.at(lacking, "warning", "missing_video", message, fix).excluding()


def _misplaced(entry: RobotEntry, key: str, selected: dict[int, VideoClip]) -> Iterator[Suspicion]:
    if any(surplus_frames(clip) > 1 for clip in selected.values()):
        # Excluding the short episode in the mixture file must not hide the evidence.
        source = recorded_source(entry.source)
        found = {episode: source.clip(episode, key) for episode in source.info.lengths}
        clips = {episode: clip for episode, clip in found.items() if isinstance(clip, VideoClip)}
        yield from misplaced_videos(key, clips)


def _suspect(suspicion: Suspicion, clips: dict[int, VideoClip]) -> Finding:
    if episodes := clips.keys() & suspicion.episodes:
        message = f"{suspicion.message} The images may be another episode's."
        return _refused(episodes, "suspect_pointers", message)
    fix = (
        "No selected episode seems to be affected. Correct the video pointers in the dataset's "
        "metadata, or delete stray files."
    )
    return Finding("warning", "suspect_pointers", "videos/", suspicion.message, fix)


def _refused(episodes: Iterable[int], kind: str, message: str) -> Finding:
    """An error for episodes that the stream refuses unless their entry accepts `kind`."""
    fix = suspect_video_fix(kind)
    return replace(Finding.at(episodes, "error", kind, message, fix), is_refusal=True).excluding()


def _lengths(clips: dict[int, VideoClip]) -> Iterator[Finding]:
    """Findings for videos that cannot be read, or whose length differs from their episode's."""
    unreadable: dict[int, str] = {}
    short: dict[int, str] = {}
    one_short: dict[int, str] = {}
    guessed: dict[int, str] = {}
    timed: dict[int, str] = {}
    decodable: set[str] = set()
    for episode, clip in clips.items():
        try:
            _require_whole(clip.path)
        except DataError as error:
            unreadable[episode] = str(error)
            continue
        try:
            match = clip.match()
        except DataError as error:
            short[episode] = str(error)
            continue
        try:
            _try_codec(clip, decodable)
        except DataError as error:
            unreadable[episode] = str(error)
            continue
        if mismatch := clip.mismatch():
            messages = guessed if match.by == "guess" else one_short
            messages[episode] = mismatch.message
        elif match.by == "timestamp":
            timed[episode] = (
                f"{clip.counts(match.present)}, so each row gets the video frame that is nearest "
                "in time."
            )
    yield from by_message("unreadable_video", unreadable)
    if short:
        yield Finding.at(short, "error", "short_video", _first(short), EXCLUDE)
    if one_short:
        yield Finding.at(one_short, "warning", "short_video", _first(one_short), NO_FIX)
    if guessed:
        yield _refused(guessed, "long_video", _first(guessed))
    if timed:
        yield Finding.at(timed, "note", "long_video", _first(timed), NO_FIX)


def _require_whole(path: AnyPath) -> None:
    index = video_index(path)
    if index.offsets is not None and (index.offsets + index.lengths).max() > path.stat().st_size:
        raise DataError(f"{path} is cut short: it lists frames past its end. Restore it.")


def _try_codec(clip: VideoClip, decodable: set[str]) -> None:
    """Decode one frame if the clip's codec is not yet in `decodable`, and then add it.

    The frame is this episode's, because another episode in the same file may be damaged.
    """
    if (codec := video_index(clip.path).codec) not in decodable:
        next(clip.read([0], BOX))
        decodable.add(codec)


def _first(messages: dict[int, str]) -> str:
    first, *others = sorted(messages)
    likewise = f" The same applies to {episodes_text(others)}." if others else ""
    return f"episode {first}: {messages[first]}{likewise}"
