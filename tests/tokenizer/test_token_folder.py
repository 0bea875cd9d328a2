import contextlib
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.reference import Reference
from robomix import ConfigError, DataError, RobomixError, RobomixWarning, TokenError, Tokenizer
from tests.support.auto_processor import check_saved_processor
from tests.support.hub import mock_hub
from tests.support.tokens import files_of, library_ids, pad, smooth_chunks


@pytest.fixture(scope="module")
def byte_level(tmp_path_factory):
    """A folder as FAST's own fit leaves it."""
    folder = tmp_path_factory.mktemp("byte_level")
    reference = Reference.fit(smooth_chunks(150, steps=50) * 1.5, vocab_size=500)
    reference.bpe.save(str(folder / "tokenizer.json"))
    config = {"scale": 10, "min_token": reference.min_token, "vocab_size": 500}
    (folder / "processor_config.json").write_text(json.dumps(config))
    return folder


def edited(folder, target, name, change):
    shutil.copytree(folder, target, dirs_exist_ok=True)
    document = json.loads((folder / name).read_bytes())
    change(document)
    (target / name).write_text(json.dumps(document))
    return target


def test_saving_is_repeatable_and_keeps_other_files(tokenizer, saved, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    Tokenizer.fit(smooth_chunks(5), 200).save(tmp_path)
    loaded = Tokenizer.load(str(saved))
    loaded.save(tmp_path)
    assert loaded.fingerprint == tokenizer.fingerprint
    assert files_of(tmp_path) == {**files_of(saved), "notes.txt": b"mine"}


def test_loading_while_others_save_gives_one_of_their_tokenizers(tmp_path):
    tokenizers = [Tokenizer.fit(smooth_chunks(5), 200, scale) for scale in (5, 6, 7)]
    tokenizers[0].save(tmp_path)

    def save_and_load(tokenizer):
        tokenizer.save(tmp_path)
        return Tokenizer.load(tmp_path).fingerprint

    with ThreadPoolExecutor(3) as pool:
        loaded = set(pool.map(save_and_load, tokenizers * 10))
    assert loaded <= {tokenizer.fingerprint for tokenizer in tokenizers}


def test_the_saved_folder_serves_consumers_through_auto_processor(tmp_path):
    pytest.importorskip("torch")
    assert check_saved_processor(sys.executable, tmp_path)


def test_loading_runs_no_code_and_needs_no_transformers(saved, tmp_path):
    shutil.copytree(saved, tmp_path / "copy")
    (tmp_path / "copy" / "processing_action_tokenizer.py").write_text("raise SystemExit(3)")
    program = (
        "import sys; sys.modules.update(transformers=None, tokenizers=None, torch=None)\n"
        "import robomix; print(robomix.Tokenizer.load(sys.argv[1]).vocab_size)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "copy"]) == b"600\n"


def test_a_hub_id_fetches_only_data_files(tokenizer, saved, tmp_path):
    with mock_hub(tmp_path) as hub:
        hub.add("lab/fast", saved, kind="model")
        assert Tokenizer.load("lab/fast").fingerprint == tokenizer.fingerprint
        assert not list(tmp_path.rglob("*.py"))
        with pytest.raises(ConfigError, match="'lab/absent' is not a local folder"):
            Tokenizer.load("lab/absent")


def test_a_hub_id_outlasts_a_dropped_connection_and_then_loads_offline(
    tokenizer, saved, tmp_path, monkeypatch
):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    files = {name: content for name, content in files_of(saved).items() if name != "tokenizer.json"}
    with mock_hub(tmp_path) as hub, monkeypatch.context() as patch:
        hub.add("lab/fast", files, kind="model")
        hub.drop(1, matching="lab/fast")
        assert Tokenizer.load("lab/fast").fingerprint == tokenizer.fingerprint
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert Tokenizer.load("lab/fast").fingerprint == tokenizer.fingerprint


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_published_tokenizer_gives_the_references_ids(shared, dtype):
    folder = shared / "fast-plus"
    tokenizer = Tokenizer.load(folder)
    wild = np.random.default_rng(0).uniform(-34, 60, (40, 50, 7))
    wild = np.clip(wild * np.linspace(0.01, 0.15, 40)[:, None, None], -4, None)
    ties = np.linspace(-1, 1, 161)[:, None, None] * np.ones((16, 2))
    for chunks in (pad(smooth_chunks(30, 50, 7), 32), wild, ties):
        ids = tokenizer.encode(chunks.astype(dtype))
        assert ids == library_ids(folder, chunks.astype(dtype))
        assert np.std(tokenizer.decode(ids, *chunks.shape[1:]) - chunks) < 0.035
    with pytest.raises(TokenError, match="dimension 0, frequency 0: the coefficient 55861"):
        tokenizer.encode(np.full((50, 7), 790.0))


def test_every_character_is_cut_into_the_references_pieces(shared):
    folder = shared / "fast-plus"
    rng = np.random.default_rng(0)
    letters = np.concatenate([rng.permutation(2000), rng.choice(list(b"  \n\x1c'stre1a."), 2000)])
    chunks = ((letters - 354) / 10).reshape(-1, 1, 100)
    tokenizer = Tokenizer.load(folder)
    assert tokenizer.encode(chunks) == library_ids(folder, chunks)
    np.testing.assert_allclose(tokenizer.decode(tokenizer.encode(chunks), 1, 100), chunks)


def test_a_byte_level_folder_gives_the_references_ids_and_saves_again(byte_level, tmp_path):
    chunks = smooth_chunks(30, steps=50, seed=2) / 2
    Tokenizer.load(byte_level).save(tmp_path)
    for folder in (byte_level, tmp_path):
        assert Tokenizer.load(folder).encode(chunks) == library_ids(byte_level, chunks)
    assert library_ids(tmp_path, chunks) == library_ids(byte_level, chunks)


def test_a_coefficient_whose_byte_fast_never_saw_is_not_dropped(byte_level):
    tokenizer = Tokenizer.load(byte_level)
    everything = np.arange(tokenizer.min_token, 900)[None] / 10
    with pytest.raises(TokenError, match="outside the alphabet"):
        tokenizer.encode(everything)
    packed = tokenizer.encode_packed(everything, clip=True)
    moved = np.abs(tokenizer.decode_packed(packed, *everything.shape) - everything) > 0.01
    assert moved.sum() == packed.clipped[0]


def test_an_id_that_is_half_a_coefficient_has_no_length_and_does_not_decode(shared):
    tokenizer = Tokenizer.load(shared / "fast-plus")
    half = json.loads((shared / "fast-plus/tokenizer.json").read_bytes())["model"]["vocab"]["Å"]
    assert tokenizer.token_lengths[[half, 256, 257]].tolist() == [0, 1, 2]
    with pytest.raises(TokenError, match="broken coefficient"):
        tokenizer.decode([[256, half]], 2, 1)
    with pytest.warns(RobomixWarning, match="broken coefficient"):
        assert not tokenizer.decode([[256, half]], 2, 1, repair=True).any()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("processor_config.json", lambda d: d["robomix"].update(format_version=2), "Upgrade"),
        ("processor_config.json", lambda d: d.update(scale=11), "fingerprint"),
        ("processor_config.json", lambda d: d.pop("min_token"), "min_token must be"),
        ("tokenizer.json", lambda d: d["model"]["merges"].pop(), "fingerprint"),
        ("tokenizer.json", lambda d: d["model"]["merges"].reverse(), "comes after"),
        ("tokenizer.json", lambda d: d.update(normalizer={"type": "NFC"}), "normalizer"),
    ],
)
def test_an_edited_folder_is_refused_with_the_cause(saved, tmp_path, name, change, message):
    with pytest.raises(DataError, match=message):
        Tokenizer.load(edited(saved, tmp_path, name, change))


def test_a_wrong_path_is_explained(tokenizer, tmp_path):
    with pytest.raises(ConfigError, match="no tokenizer folder"):
        Tokenizer.load(tmp_path / "absent")
    tokenizer.save(tmp_path / "tokenizer")
    with pytest.raises(DataError, match=r"Did you mean .*tokenizer"):
        Tokenizer.load(tmp_path)
    with pytest.raises(ConfigError, match="Cannot save"):
        tokenizer.save(tmp_path / "tokenizer" / "tokenizer.json")


NAMES = st.sampled_from(["processor_config.json", "tokenizer.json"])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


def use_or_refuse(folder):
    """Anything but a whole round trip or one of our own errors fails."""
    with contextlib.suppress(RobomixError):
        tokenizer = Tokenizer.load(folder)
        packed = tokenizer.encode_packed(smooth_chunks(2), clip=True)
        assert tokenizer.token_lengths.shape == (tokenizer.vocab_size,)
        assert tokenizer.decode_packed(packed, 20, 4, repair=False).shape == (2, 20, 4)


@pytest.fixture(scope="module")
def originals(saved, byte_level, tmp_path_factory):
    """Without its fingerprint, damage to our own folder reaches the kernels."""
    bare = tmp_path_factory.mktemp("bare")
    return (
        saved,
        byte_level,
        edited(saved, bare, "processor_config.json", lambda d: d.pop("robomix")),
    )


@settings(max_examples=200)
@given(name=NAMES, data=st.data())
def test_damaged_values_give_only_our_own_errors(originals, tmp_path_factory, name, data):
    def damage(holder):
        key = data.draw(
            st.sampled_from(list(holder if isinstance(holder, dict) else range(len(holder))))
        )
        if holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 3)):
            damage(holder[key])
        elif data.draw(st.booleans()):
            holder[key] = data.draw(JUNK)
        else:
            del holder[key]

    original = data.draw(st.sampled_from(originals))
    use_or_refuse(edited(original, tmp_path_factory.mktemp("damaged"), name, damage))


@given(name=NAMES, where=st.floats(0, 1), junk=st.binary(max_size=4), cut=st.booleans())
def test_damaged_bytes_give_only_our_own_errors(
    originals, tmp_path_factory, name, where, junk, cut
):
    for original in originals:
        folder = shutil.copytree(original, tmp_path_factory.mktemp("damaged") / "copy")
        content = (folder / name).read_bytes()
        at = int(where * len(content))
        (folder / name).write_bytes(content[:at] + junk + (b"" if cut else content[at + 1 :]))
        use_or_refuse(folder)
