import io
import pickle

import numpy as np
import pytest

import robomix
from tests.support.formats import encoded
from tests.support.video import write_video

NOISE = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)


def saved(save):
    save(file := io.BytesIO(), NOISE)
    return file.getvalue()


CONTENTS = {
    "a.npy": saved(np.save),
    "a.npz": saved(np.savez),
    "a.pkl": pickle.dumps(NOISE),
    "a.png": encoded(NOISE),
    "noise.json": NOISE.tobytes(),
    "starts_like_utf16": b"a\0" + NOISE.tobytes(),
    "zeros.yaml": bytes(100),
}


@pytest.mark.parametrize("name", [*CONTENTS, "a.mp4"])
def test_a_binary_file_is_called_that_as_a_mixture_and_no_dataset_as_a_root(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(CONTENTS[name]) if name in CONTENTS else write_video(path, range(3))
    with pytest.raises(robomix.ConfigError, match=f"{name} is a binary file"):
        robomix.Mixture.open(path)
    with pytest.raises(robomix.DataError, match=f"{name} is not a dataset that robomix reads"):
        robomix.Mixture.open({"datasets": [{"root": path}]})


@pytest.mark.parametrize("encoding", ["cp932", "gbk"])
def test_text_in_a_legacy_encoding_is_not_called_binary(tmp_path, encoding):
    (tmp_path / "m.yaml").write_text("# " + "\u65e5\u672c" * 50, encoding)
    with pytest.raises(robomix.ConfigError, match="Save the file as UTF-8"):
        robomix.Mixture.open(tmp_path / "m.yaml")
