"""Whatever a plain decode from the start can read, random access reads too, with equal pixels."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest

from robomix.media import read_frames, video_index
from tests.support.video import plain_decode

FRAMES, SIZE = 45, (64, 96)
os.environ.setdefault("SVT_LOG", "0")


def x264(parameters):
    return "libx264", {"preset": "veryfast", "x264-params": f"scenecut=0:b-adapt=0:{parameters}"}


def x265(parameters):
    return "libx265", {"preset": "ultrafast", "x265-params": f"log-level=none:pools=1:{parameters}"}


ENCODINGS = {
    "h264 without B-frames": x264("keyint=10:bframes=0"),
    "h264 pyramid": x264("keyint=16:bframes=3:b-pyramid=normal:ref=3"),
    "h264 open groups": x264("keyint=12:bframes=3:open-gop=1:ref=3"),
    "h264 open groups, flat": x264("keyint=8:bframes=2:open-gop=1:b-pyramid=none"),
    "h264 rolling refresh": x264("keyint=10:bframes=0:intra-refresh=1"),
    "h264 rolling refresh, B-frames": x264("keyint=12:bframes=2:intra-refresh=1"),
    "h264 one keyframe": x264("keyint=1000:bframes=3"),
    "h264 slices": x264("keyint=10:bframes=2:slices=3"),
    "hevc closed": x265("keyint=12:bframes=3:open-gop=0"),
    "hevc open": x265("keyint=12:bframes=3:open-gop=1"),
    "av1 close": ("libsvtav1", {"preset": "12", "g": "2", "svtav1-params": "lp=1"}),
    "av1 far": ("libsvtav1", {"preset": "12", "g": "20", "svtav1-params": "lp=1"}),
    "vp9": ("libvpx-vp9", {"g": "12", "deadline": "realtime", "cpu-used": "8"}),
    "mpeg4": ("mpeg4", {"g": "12", "bf": "2"}),
}


def write(path, encoding, *, first=0, time_base=None, muxer=None, pix_fmt="yuv420p"):
    """A texture that drifts, so that every frame depends on those it refers to."""
    codec, options = encoding
    texture = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    texture = texture.repeat(4, axis=0).repeat(4, axis=1)
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, 30, options=dict(options))
        (stream.height, stream.width), stream.pix_fmt = SIZE, pix_fmt
        stream.codec_context.thread_count = 1
        if time_base:
            stream.time_base = time_base
        for n in range(FRAMES):
            view = np.ascontiguousarray(texture[n : n + SIZE[0], 2 * n : 2 * n + SIZE[1]])
            frame = av.VideoFrame.from_ndarray(view, format="rgb24")
            frame.pts, frame.time_base = first + n, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def assert_equals_a_plain_decode(path):
    plain = plain_decode(path)
    size = plain[0].shape[:2]
    assert video_index(path).frames == len(plain) > 30
    rng = np.random.default_rng(0)
    scattered = [sorted(rng.choice(len(plain), 6, replace=False).tolist()) for _ in range(5)]
    for numbers in [*([n] for n in range(len(plain))), *scattered, range(len(plain))]:
        # Each read starts afresh, as the first of a process would.
        video_index(path).first_attempt = 0
        np.testing.assert_array_equal(
            list(read_frames(path, numbers, size)), [plain[n] for n in numbers]
        )


def assert_has_a_plain_decodes_times(path):
    with av.open(str(path)) as container:
        times = [frame.time for frame in container.decode(video=0)]
    np.testing.assert_allclose(video_index(path).times, times)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("name", ENCODINGS)
def test_codecs_and_group_structures(tmp_path, name, suffix):
    path = write(tmp_path / f"v.{suffix}", ENCODINGS[name])
    assert_equals_a_plain_decode(path)
    assert_has_a_plain_decodes_times(path)


@pytest.mark.parametrize(
    "timing",
    [
        {"first": -5},
        {"first": 40},
        {"muxer": {"use_editlist": "0"}},
        {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
        {"muxer": {"movflags": "faststart+negative_cts_offsets"}},
        {"time_base": Fraction(1, 90_000)},
        {"time_base": Fraction(1, 1000)},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "name", ["h264 without B-frames", "h264 open groups", "hevc open", "av1 far"]
)
def test_edit_lists_and_time_bases(tmp_path, name, timing):
    path = write(tmp_path / "v.mp4", ENCODINGS[name], **timing)
    assert_equals_a_plain_decode(path)
    assert_has_a_plain_decodes_times(path)


@pytest.mark.parametrize("suffix", ["avi", "ts", "h264"])
@pytest.mark.parametrize("name", ["h264 without B-frames", "h264 pyramid"])
def test_containers_with_poor_clocks(tmp_path, name, suffix):
    assert_equals_a_plain_decode(write(tmp_path / f"v.{suffix}", ENCODINGS[name]))


@pytest.mark.parametrize("pix_fmt", ["yuv444p", "yuvj420p", "yuv420p10le", "gray"])
def test_pixel_formats(tmp_path, pix_fmt):
    assert_equals_a_plain_decode(
        write(tmp_path / "v.mp4", ENCODINGS["h264 pyramid"], pix_fmt=pix_fmt)
    )


def remuxed(source, target, change):
    """`source` packet by packet, after `change(stream, packets)`."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        packets = [packet for packet in old.demux(video=0) if packet.size]
        change(stream, packets)
        for packet in packets:
            packet.stream = stream
            new.mux(packet)
    return target


@pytest.mark.parametrize(
    "name", ["h264 without B-frames", "h264 pyramid", "hevc closed", "mpeg4", "vp9"]
)
def test_every_packet_marked_as_a_keyframe(tmp_path, name):
    def mark(stream, packets):
        for packet in packets:
            packet.is_keyframe = True

    source = write(tmp_path / "v.mp4", ENCODINGS[name])
    assert_equals_a_plain_decode(remuxed(source, tmp_path / "marked.mp4", mark))


def without_vui(stream, packets):
    """Clear the flag that says whether H.264's parameters have the part with the reorder depth."""
    data = stream.codec_context.extradata
    length = int.from_bytes(data[6:8], "big")
    bits, at = "".join(f"{byte:08b}" for byte in data[8 : 8 + length]), 32
    # Numbers (u) and flags (f) up to that one, as x264 writes the high profile with B-frames.
    for field in "uuuuffuuuufuufff":
        at += 1 if field == "f" else 2 * (bits.index("1", at) - at) + 1
    assert bits[at] == "1"
    cut = (bits[:at] + "01").ljust(-(-(at + 2) // 8) * 8, "0")
    sps = int(cut, 2).to_bytes(len(cut) // 8, "big")
    stream.codec_context.extradata = (
        data[:6] + len(sps).to_bytes(2, "big") + sps + data[8 + length :]
    )


@pytest.mark.parametrize("name", ["h264 pyramid", "h264 open groups", "h264 one keyframe"])
def test_h264_that_does_not_state_its_reorder_depth(tmp_path, name):
    source = write(tmp_path / "v.mp4", ENCODINGS[name])
    assert_equals_a_plain_decode(remuxed(source, tmp_path / "bare.mp4", without_vui))


@pytest.mark.parametrize("name", ["open_gop", "intra_refresh", "no_vui"])
def test_the_shared_faults(shared, name):
    assert_equals_a_plain_decode(next((shared / "faults" / name).rglob("*.mp4")))
