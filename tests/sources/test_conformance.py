"""What every `EpisodeSource` must do. Each source runs all of it, and each format in S3 too."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import robomix
from robomix.engine import LocalEngine
from robomix.mixture.config import load_mixture
from robomix.sources import open_root
from robomix.storage import locate, parse_address
from robomix.tools.check import check_mixture
from tests.support.cameras import frame_number
from tests.support.errors import raises_fault
from tests.support.hdf5_writers import WRITERS, Renamed
from tests.support.lance_tables import sharing_the_process
from tests.support.sources import CAMERA, LENGTHS, LOG_ROOTS, ROOTS, SOURCES, episodes, write_lance
from tests.support.streams import fitted, samples
from tests.support.video import read_number

NUMERIC = ["action", "observation.state"]
LAYOUTS = {"lance": write_lance} | {name: write for name, (write, _) in WRITERS.items()}
FORMATS = ROOTS | LOG_ROOTS | LAYOUTS


@pytest.fixture(scope="module", params=[*SOURCES, *LAYOUTS, *(f"{name} in s3" for name in FORMATS)])
def make(request):
    if request.param in SOURCES:
        return SOURCES[request.param]
    name = request.param.removesuffix(" in s3")
    s3 = request.getfixturevalue("s3_server") if name != request.param else None

    def opened(*given):
        root = FORMATS[name](*given)
        with sharing_the_process():
            source = open_root(locate(parse_address(s3.upload(root))) if s3 else root)
        return Renamed(source, name) if name in WRITERS else source

    return opened


@pytest.fixture(scope="module")
def source(make, tmp_path_factory):
    return make(tmp_path_factory.mktemp("source"), episodes())


def read_all(source, chosen, column):
    """The frames of `chosen` laid end to end, from blocks that must cover each exactly once."""
    starts = dict(zip(chosen, np.cumsum([0, *(LENGTHS[e] for e in chosen)]), strict=False))
    blocks = sorted(source.read(chosen, NUMERIC), key=lambda b: starts[b.episode] + b.frame)
    row = 0
    for block in blocks:
        assert starts[block.episode] + block.frame == row
        row += len(block.columns[column])
    return np.concatenate([block.columns[column] for block in blocks])


def test_info_describes_the_episodes(source):
    info = source.info
    assert info.fps in (10, None)
    assert dict(info.lengths) == dict(enumerate(LENGTHS))
    assert [info.columns[name][:2] for name in NUMERIC] == [("float32", 3), ("float32", 2)]
    assert list(info.cameras) == [CAMERA]
    assert not (info.faults or info.oddities)


@pytest.mark.parametrize("chosen", [[0, 1, 2, 3, 4], [1, 2, 4], [3]])
@pytest.mark.parametrize("column", NUMERIC)
def test_read_gives_each_frame_asked_for_once(source, chosen, column):
    expected = np.concatenate([episodes()[episode][column] for episode in chosen])
    np.testing.assert_array_equal(read_all(source, chosen, column), expected)


def test_reading_no_episode_gives_nothing(source):
    assert list(source.read([], NUMERIC)) == []


def test_a_clip_has_the_picture_of_each_frame(source):
    for episode, frames in enumerate(LENGTHS):
        clip, numbers = source.clip(episode, CAMERA), [0, 3, frames - 1]
        shown = [read_number(image) for image in clip.read(numbers, (24, 32))]
        assert (clip.frames, shown) == (frames, [frame_number(episode, n) for n in numbers])


def test_it_survives_pickling_and_threads(source):
    copy = pickle.loads(pickle.dumps(source))
    assert (copy.identity, copy.info) == (source.identity, source.info)
    with ThreadPoolExecutor(4) as pool:
        reads = list(pool.map(lambda _: read_all(copy, [0, 2], "action"), range(8)))
    np.testing.assert_array_equal(reads, [read_all(source, [0, 2], "action")] * 8)


@pytest.mark.parametrize("column", [*NUMERIC, "task"])
def test_the_identity_changes_with_the_data(make, tmp_path, column):
    before, changed = make(tmp_path, episodes()).identity, episodes()
    changed[2][column] = "another task" if column == "task" else changed[2][column] + 1
    assert make(tmp_path, changed).identity != before


def test_a_stream_pairs_each_frames_numbers_prompt_and_picture(source):
    mixture, bundle = fitted([{"source": source, "name": "a"}], chunk_size=1)
    stream = robomix.Stream(mixture, bundle, batch_size=9, image_size=(24, 32))
    seen, given = samples(stream, sum(LENGTHS)), episodes()
    assert len({(int(s["episode"]), int(s["frame"])) for s in seen}) == sum(LENGTHS)
    for sample in seen:
        episode, frame = given[sample["episode"]], sample["frame"]
        restored = bundle.unnormalize(sample["actions"], "a")[0]
        np.testing.assert_allclose(restored, episode["action"][frame], atol=1e-6)
        assert sample["prompt"] == episode["task"]
        assert read_number(sample["images"][0]) == frame_number(sample["episode"], frame)


def test_check_and_fit_agree_on_a_fault(make, tmp_path):
    given = episodes()
    given[1]["action"][4, 2] = given[3]["observation.state"][0, 0] = np.nan
    config = {"datasets": [{"source": make(tmp_path, given), "name": "a"}]}
    findings = check_mixture(load_mixture(config), LocalEngine(), images=True).findings
    [finding] = [f for f in findings if f.kind not in ("topic_timing", "placeholder_prompt")]
    assert (finding.kind, finding.episodes) == ("not_finite", (1, 3))
    with raises_fault(robomix.DataError, "not_finite", "a", 1, match="frame 4.* dimension 2"):
        robomix.fit(robomix.Mixture.open(config))
