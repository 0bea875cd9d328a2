"""Exact video frames by number.

Seeking by time lands on the wrong frame when clocks drift, and opening a container costs as much
as decoding a frame. So each video is opened once, for an index of its packets. A read then hands
a fresh decoder just the packets that it needs, each labelled with its frame number. No file or
decoder stays open, so reads are safe in any thread and after a fork.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from robomix.errors import DataError
from robomix.media.images import Pixels, Size, fitted_size
from robomix.storage import bounded_cache, stamp

# From this version on, PyAV starts a thread per core for each scaler unless told otherwise.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}


@dataclass(frozen=True)
class VideoIndex:
    """What a decoder needs to start anywhere in a video. Packets are in decoding order."""

    codec: str
    extradata: bytes | None
    size: Size
    frames: int
    offsets: NDArray[np.int64] | None
    """Where each packet's bytes start; None unless the container is MP4, which stores them bare."""
    lengths: NDArray[np.int32]
    shows: NDArray[np.int32]
    """The frame number of each packet. Frames that an edit list hides lie outside `frames`."""
    packet_of: NDArray[np.int32]
    """The packet of each frame."""
    key_packets: NDArray[np.int32]
    key_frames: NDArray[np.int32]


_INDEX_BYTES = 256 * 2**20
_per_thread = threading.local()


def video_index(path: Path) -> VideoIndex:
    """The index of the first video stream in `path`."""
    try:
        return _read_index(path, stamp(path))
    except (OSError, av.FFmpegError) as error:
        raise DataError(f"Cannot open the video {path}: {error.strerror}. Restore it.") from error


def read_frames(path: Path, numbers: Sequence[int], box: Size) -> Iterator[Pixels]:
    """Yield the frames `numbers`, which ascend strictly, resized to fit `box`."""
    index = video_index(path)
    if numbers[-1] >= index.frames:
        raise DataError(f"{path} has {index.frames} frames, so no frame {numbers[-1]}.")
    done = 0
    try:
        for frame in _decode(path, index, numbers):
            if frame.pts != numbers[done] or frame.is_corrupt:
                break
            yield _resize(frame, box)
            done += 1
            if done == len(numbers):
                return
        reason = "the decoder did not produce it intact"
    except (OSError, EOFError, av.FFmpegError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    raise DataError(
        f"Cannot decode frame {numbers[done]} of {path} ({index.codec}): {reason}. "
        "Restore or re-encode the video."
    )


@bounded_cache(_INDEX_BYTES, lambda index: min(2000 + 28 * len(index.shows), _INDEX_BYTES))
def _read_index(path: Path, version: tuple[int, int]) -> VideoIndex:
    with av.open(str(path.absolute()), metadata_errors="ignore") as container:
        if not container.streams.video:
            raise DataError(f"{path} holds no video stream. Restore it.")
        stream = container.streams.video[0]
        codec = stream.codec_context
        if codec is None:
            raise DataError(f"PyAV has no decoder for {path}. Re-encode it as AV1 or H.264.")
        is_mp4 = "mp4" in container.format.name
        packets = np.array(_list_packets(container, stream, is_mp4), np.int64).reshape(-1, 5)
        settings = codec.name, codec.extradata, (codec.height, codec.width)
    times, offsets, lengths, is_key, is_hidden = packets.T
    in_time = np.argsort(times, kind="stable").astype(np.int32)
    visible = np.flatnonzero(is_hidden[in_time] == 0)
    if not len(visible):
        raise DataError(f"{path} holds no frames. Restore it.")
    shows = (np.argsort(in_time) - visible[0]).astype(np.int32)
    keys = np.union1d(np.flatnonzero(is_key), [0]).astype(np.int32)
    return VideoIndex(
        *settings,
        frames=len(visible),
        offsets=offsets.copy() if is_mp4 else None,
        lengths=lengths.astype(np.int32),
        shows=shows,
        packet_of=in_time[visible],
        key_packets=keys,
        key_frames=shows[keys],
    )


def _list_packets(container: Any, stream: Any, is_mp4: bool) -> list[tuple[int, ...]]:
    """Time shown, offset, length, is a keyframe, is hidden: one tuple for each packet."""
    table = getattr(stream, "index_entries", ())
    if is_mp4 and 0 < stream.frames == len(table) and not stream.codec_context.has_b_frames:
        # Frames are stored in the order shown, so the file's own table spares reading it all.
        return [(e.timestamp, e.pos, e.size, e.is_keyframe, e.is_discard) for e in table]
    return [
        (number if p.pts is None else p.pts, p.pos or 0, p.size, p.is_keyframe, p.is_discard)
        for number, p in enumerate(container.demux(stream))
        if p.size
    ]


def _decode(path: Path, index: VideoIndex, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
    decoder = _new_decoder(index)
    wanted = set(numbers)
    for first, last in _packet_runs(index, numbers):
        for number, packet in enumerate(_packets(path, index, first, last), first):
            packet.pts, packet.dts = int(index.shows[number]), None
            if index.codec == "h264":
                # A frame that no other refers to need not be decoded on the way to ours.
                decoder.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            yield from (frame for frame in decoder.decode(packet) if frame.pts in wanted)
        yield from (frame for frame in decoder.decode(None) if frame.pts in wanted)
        decoder.flush_buffers()


def _new_decoder(index: VideoIndex) -> Any:
    decoder: Any = av.CodecContext.create(index.codec, "r")
    decoder.extradata = index.extradata
    decoder.height, decoder.width = index.size
    decoder.thread_count = 1
    # By default, decoders paint over damage and say nothing.
    decoder.options = {"err_detect": "explode"}
    return decoder


def _packet_runs(index: VideoIndex, numbers: Sequence[int]) -> list[list[int]]:
    """The first and last packet of each stretch to decode. Each starts on a keyframe."""
    keys = np.maximum(np.searchsorted(index.key_frames, numbers, side="right") - 1, 0)
    firsts, lasts = index.key_packets[keys].tolist(), index.packet_of[numbers].tolist()
    runs: list[list[int]] = []
    for first, last in zip(firsts, lasts, strict=True):
        if runs and first <= runs[-1][1] + 1:
            runs[-1][1] = max(runs[-1][1], last)
        else:
            runs.append([first, last])
    return runs


def _packets(path: Path, index: VideoIndex, first: int, last: int) -> Iterator[Any]:
    if index.offsets is None:
        with av.open(str(path.absolute()), metadata_errors="ignore") as container:
            yield from islice((p for p in container.demux(video=0) if p.size), first, last + 1)
        return
    with path.open("rb", buffering=0) as file:
        for number in range(first, last + 1):
            packet = av.Packet(int(index.lengths[number]))
            file.seek(index.offsets[number])
            if file.readinto(packet) != packet.size:
                raise EOFError("the file is cut short")
            yield packet


def _resize(frame: av.VideoFrame, box: Size) -> Pixels:
    if not hasattr(_per_thread, "scaler"):
        _per_thread.scaler = VideoReformatter()
    height, width = fitted_size((frame.height, frame.width), box)
    return _per_thread.scaler.reformat(frame, width, height, "rgb24", **_ONE_THREAD).to_ndarray()
