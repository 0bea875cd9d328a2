"""A video says which matrix and range turn its pixels into RGB, and HD cameras use BT.709."""

import av
import numpy as np
import pytest

from robomix.media.video import read_frames

SIZE = (32, 32)
COLOURS = [(200, 30, 40), (20, 180, 60), (40, 50, 220), (230, 230, 230)]
# The shares of red and of blue in luma, from the ITU's recommendations.
MATRICES = {
    "bt709": (0.2126, 0.0722),
    "bt470bg": (0.299, 0.114),
    "bt2020nc": (0.2627, 0.0593),
    "smpte170m": (0.299, 0.114),
}


def planes(colour, matrix, span):
    """One colour as a yuv420p picture, worked out here so that no scaler takes part."""
    (red, green, blue), (kr, kb) = np.divide(colour, 255), MATRICES[matrix]
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    black, luma_steps, chroma_steps = (16, 219, 224) if span == "tv" else (0, 255, 255)
    chroma = 128 + chroma_steps * np.array([(blue - luma) / (1 - kb), (red - luma) / (1 - kr)]) / 2
    values = np.rint([black + luma_steps * luma, *chroma]).astype(np.uint8)
    return np.repeat(values, np.array([4, 1, 1]) * np.prod(SIZE) // 4).reshape(-1, SIZE[1])


# The matrix varies fastest, so that a converter which keeps the last video's would show.
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("span", ["tv", "pc"])
def test_colours_follow_the_matrix_and_range_that_the_video_states(tmp_path, matrix, span):
    options = {"qp": "0", "x264-params": f"colormatrix={matrix}", "color_range": span}
    with av.open(str(tmp_path / "colours.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, options=options)
        (stream.height, stream.width), stream.pix_fmt = SIZE, "yuv420p"
        for colour in COLOURS:
            frame = av.VideoFrame.from_ndarray(planes(colour, matrix, span), format="yuv420p")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

    frames = read_frames(tmp_path / "colours.mp4", range(len(COLOURS)), SIZE)

    np.testing.assert_allclose([frame[16, 16] for frame in frames], COLOURS, atol=3)
