"""Writing MP4 files, by copying packets where that changes no frame, or else by encoding pixels.

Either way, frame `n` is shown at exactly `n / fps`, which loaders that seek by time rely on. Clips
are encoded one by one and then joined like copied ones, so each starts on a keyframe.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from robomix.base.errors import DataError
from robomix.media.clips import VideoClip
from robomix.media.resize import Pixels, Size
from robomix.media.video import opened, pixel_format, read_packets, video_index
from robomix.storage import AnyPath, Stamp, bounded_cache, stamp


class VideoFormat(NamedTuple):
    """FFmpeg's names for a video's codec and for how it stores pixels."""

    codec: str
    pixel_format: str

    @property
    def is_editable(self) -> bool:
        """Whether LeRobot can encode it, as it must to delete or split episodes."""
        return self.codec in ("av1", "h264", "hevc") and self != CODECS["lossless"]

    def can_encode(self, size: Size) -> bool:
        if self in (CODECS["h264-444"], CODECS["lossless"]):
            return True
        # Colours are stored for squares of four pixels, and SVT-AV1 has a minimum size.
        least = 64 if self.codec == "av1" else 2
        return self in _ENCODERS and all(side >= least and side % 2 == 0 for side in size)


CODECS = {
    "av1": VideoFormat("av1", "yuv420p"),
    "h264": VideoFormat("h264", "yuv420p"),
    "h264-444": VideoFormat("h264", "yuv444p"),
    "lossless": VideoFormat("h264", "gbrp"),
}
# The encoder, the pixels that it takes, and its options. At preset 10, the SVT-AV1 of PyAV 15
# leaves some blocks as they were in the frame before.
_ENCODERS = {
    CODECS["av1"]: ("libsvtav1", "yuv420p", {"crf": "25", "preset": "8", "svtav1-params": "lp=1"}),
    CODECS["h264"]: ("libx264", "yuv420p", {"crf": "18", "preset": "veryfast", "bf": "0"}),
    CODECS["h264-444"]: ("libx264", "yuv444p", {"qp": "0", "preset": "veryfast", "bf": "0"}),
    CODECS["lossless"]: ("libx264rgb", "rgb24", {"qp": "0", "preset": "veryfast", "bf": "0"}),
}
# The codecs that an MP4 file can hold and that loaders read. A MOV file may have others.
_COPIED = ("av1", "h264", "hevc", "mpeg4", "vp9")
# As in LeRobot's recordings: training reads single frames, and each then takes two to decode.
_KEYFRAME_INTERVAL = 2


class Packets(NamedTuple):
    """A run of packets in an MP4 file that starts on a keyframe and can be copied on its own."""

    path: AnyPath
    # In decoding order, and as many as the frames.
    numbers: range
    format: VideoFormat
    # Equal for runs that one decoder can read one after another, and so one file can hold.
    settings: tuple[object, ...]
    size: int
    # The largest number of frames by which a packet is shown earlier than it is decoded.
    delay: int


def packets_of(clip: VideoClip) -> Packets | None:
    """Return the packets that hold exactly the clip's images, or None if they cannot be copied.

    A marked keyframe may still need what came before it, so decode a copy before trusting it.
    """
    frames = np.asarray(clip.match().numbers)
    index = video_index(clip.path)
    # A copy would keep a rotation tag, which some loaders apply and others ignore.
    if index.offsets is None or index.rotation or (np.diff(frames) != 1).any():
        return None
    first = int(index.packet_of[frames[0]])
    numbers = range(first, first + len(frames))
    shown = index.shows[first : numbers.stop]
    if first not in index.keyframes or not np.array_equal(np.sort(shown), frames):
        return None
    kind, colours = _stream(clip.path, stamp(clip.path))
    if kind.codec not in _COPIED:
        return None
    settings = kind, index.size, index.extradata, colours
    size = int(index.lengths[first : numbers.stop].sum(dtype=np.int64))
    return Packets(clip.path, numbers, kind, settings, size, int((frames - shown).max()))


class VideoWriter:
    """Encodes RGB images of one `size` into an MP4 file. Call `close` to complete the file."""

    def __init__(self, path: Path, size: Size, kind: VideoFormat, fps: float) -> None:
        encoder, pixels, options = _ENCODERS[kind]
        os.environ.setdefault("SVT_LOG", "1")  # Errors only; it has no option for that.
        self._container = av.open(str(path.absolute()), "w", "mp4")
        stream = self._container.add_stream(encoder, frame_rate(fps), options=dict(options))
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = *size, pixels
        stream.codec_context.gop_size = _KEYFRAME_INTERVAL
        stream.codec_context.thread_count = 1
        self._stream = stream
        self.frames = 0

    def add(self, image: Pixels) -> None:
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
        frame.pts = self.frames
        self._container.mux(self._stream.encode(frame))
        self.frames += 1

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())


def encode_video(path: Path, images: Iterable[Pixels], size: Size, kind: VideoFormat) -> Packets:
    """Encode `images` of that `size`, and return their packets. `join_videos` sets their times."""
    # Use one frame rate for all clips, because encoders allocate their bits by it.
    with closing(VideoWriter(path, size, kind, 30)) as video:
        for image in images:
            video.add(image)
    packets = packets_of(VideoClip(path, video.frames, 30))
    assert packets is not None
    return packets


def join_videos(path: Path, parts: Sequence[Packets], fps: float, delay: int, label: str) -> None:
    """Write the packets of `parts` into one MP4 file, one after another, without encoding.

    Args:
        path: the file to write.
        parts: runs of packets with equal `settings`.
        fps: the frames per second of the result.
        delay: at least the `delay` of each part. Files with the same delay can be joined again.
        label: a comment to store in the file, which `video_label` reads back.
    """
    period, done = 1 / frame_rate(fps), 0
    with av.open(str(path.absolute()), "w", "mp4") as container:
        container.metadata["comment"] = label
        with opened(parts[0].path) as first:
            stream = container.add_stream_from_template(first.streams.video[0], opaque=True)
        stream.time_base = period
        for part in parts:
            index, numbers = video_index(part.path), part.numbers
            shown = index.shows[numbers.start : numbers.stop] - index.shows[numbers.start]
            are_keys = np.isin(numbers, index.keyframes).tolist()
            packets = read_packets(part.path, index, numbers[0], numbers[-1])
            try:
                for number, packet in enumerate(packets):
                    packet.pts, packet.dts = done + int(shown[number]), done + number - delay
                    packet.time_base, packet.duration = period, 1
                    packet.is_keyframe, packet.stream = are_keys[number], stream
                    container.mux(packet)
            except EOFError:
                raise DataError(f"{part.path} is cut short. Restore it.") from None
            done += len(numbers)


def video_label(path: Path) -> str | None:
    """Return the label that `join_videos` stored, or None if it cannot be read."""
    with suppress(OSError, av.FFmpegError), opened(path) as container:
        return container.metadata.get("comment")
    return None


def frame_rate(fps: float) -> Fraction:
    """`fps` as the files state it: 30000/1001 for 29.97002997."""
    return Fraction(fps).limit_denominator(10_000)


@bounded_cache(4096, lambda _: 1)
def _stream(path: AnyPath, version: Stamp) -> tuple[VideoFormat, tuple[int, ...]]:
    """A video's format, and how its colours are to be read."""
    with opened(path) as container:
        codec = container.streams.video[0].codec_context
        colours = codec.colorspace, codec.color_range, codec.color_primaries, codec.color_trc
        return VideoFormat(codec.codec.canonical_name, pixel_format(path) or ""), colours
