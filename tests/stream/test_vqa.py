import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robomix import ConfigError, DataError, Stream
from robomix.sources.vqa import open_vqa, wrap_dataset
from tests.support.datasets import make_dataset
from tests.support.hub import mock_hub
from tests.support.streams import fitted, samples
from tests.support.video import numbered_frame, numbered_png, read_number

SMALL = (32, 32)


def write_parquet(path, numbers, **columns):
    columns = columns or {
        "question": [f"q{n}" for n in numbers],
        "answer": [f"a{n}" for n in numbers],
    }
    images = [{"bytes": numbered_png(n), "path": None} for n in numbers]
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, **columns}), path, row_group_size=4)
    return path


def in_parquet_files(folder):
    write_parquet(folder / "train-0.parquet", range(7))
    write_parquet(folder / "train-1.parquet", range(7, 20))
    write_parquet(folder / "test-0.parquet", range(50, 55))
    return {"vqa": "quiz", "root": folder}


def in_json_lines(folder):
    folder.mkdir()
    for n in range(20):
        (folder / f"{n}.png").write_bytes(numbered_png(n))
    rows = [{"photo": f"{n}.png", "ask": f"q{n}", "say": f"a{n}"} for n in range(20)]
    (folder / "rows.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    mapping = {"camera0": "photo", "prompt": "ask", "response": "say"}
    return {"vqa": "quiz", "root": folder / "rows.jsonl", "data_features_name_mapping": mapping}


def in_an_object(_):
    rows = [{"image": numbered_frame(n), "prompt": f"q{n}", "response": f"a{n}"} for n in range(20)]
    return {"name": "quiz", "dataset": rows}


def opened(root, vqa_id="quiz", **mapping):
    return open_vqa(vqa_id, root, mapping, revision=None, name="quiz")


@pytest.mark.parametrize("entry", [in_parquet_files, in_json_lines, in_an_object])
def test_rows_mix_in_by_weight_with_all_actions_masked(tmp_path, entry):
    pair = fitted([make_dataset(tmp_path / "arm"), entry(tmp_path / "quiz")], weights=[3, 1])
    seen = samples(Stream(*pair, batch_size=16, workers=1, image_size=SMALL), 80)
    quiz = [sample for sample in seen if sample["dataset"] == "quiz"]
    assert sorted(sample["episode"] for sample in quiz) == list(range(20))
    for sample in quiz:
        row = sample["episode"]
        assert (sample["prompt"], sample["response"]) == (f"q{row}", f"a{row}")
        assert read_number(sample["images"][0]) == row
        assert sample["action_is_pad"].all()
        for key in ("actions", "action_dim_mask", "state", "state_dim_mask", "tokens"):
            assert not np.any(sample[key])
    assert [s["image_mask"][0] for s in seen] == [s["dataset"] == "quiz" for s in seen]


def test_a_batch_of_dummy_rows_alone_has_no_tokens(tmp_path):
    dummy = {"vqa": "dummy", "val_episodes": list(range(10))}
    pair = fitted([make_dataset(tmp_path / "arm"), dummy])
    [batch] = Stream.validation(*pair, dataset="dummy", image_size=SMALL)
    assert batch["tokens"].shape == (10, 0)
    for image, response in zip(batch["images"], batch["response"], strict=True):
        assert {0: "black", 255: "white", 128: "gray"}[image.mean()] in response


def test_rows_that_share_an_image_fall_on_one_side_of_the_split(tmp_path):
    root = write_parquet(tmp_path / "quiz.parquet", [n % 10 for n in range(40)])
    assert opened(root).groups.tolist() == list(range(10)) * 4
    entry = {"vqa": "quiz", "root": root}
    mixture, _ = fitted([make_dataset(tmp_path / "arm"), entry], val_split_ratio=0.3)
    quiz = mixture.entry("quiz")
    assert quiz.val.frames
    assert set(quiz.train.episodes % 10).isdisjoint(quiz.val.episodes % 10)


def test_clevr_and_cocoqa_resolve_to_their_hub_datasets(tmp_path):
    solution = "<think>Count.</think>\n<answer> 3 </answer>"
    clevr, coco = tmp_path / "clevr", tmp_path / "coco"
    write_parquet(clevr / "data/train-0.parquet", [1], problem=["How many?"], solution=[solution])
    questions = ["what is it", "where is it", "who is it"]
    write_parquet(coco / "data/train-0.parquet", [4, 5, 6], question=questions, answer=[*"abc"])
    write_parquet(coco / "data/test-0.parquet", [7], question=["where else"], answer=["d"])
    with mock_hub(tmp_path / "hub") as hub:
        hub.add("MMInstruction/Clevr_CoGenT_TrainA_70K_Complex", clevr)
        hub.add("ThucPD/coco-qa-vi", coco)
        assert opened(None, "clevr").texts([0]) == (["How many?"], ["3"])
        source = opened(None, "cocoqa")
    assert (len(source), source.texts([0])) == (1, (["where is it"], ["b"]))
    assert read_number(next(source.images([0], SMALL))) == 5


@pytest.mark.parametrize(("vqa_id", "advice"), [("vsr", "URLs.*JSON Lines"), ("mine", "root")])
def test_an_id_that_cannot_be_read_says_what_to_supply(vqa_id, advice):
    with pytest.raises(ConfigError, match=advice):
        opened(None, vqa_id)


def test_the_fingerprint_follows_the_rows_and_not_their_place(tmp_path):
    here, there = (opened(write_parquet(tmp_path / n / "q.parquet", range(5))) for n in "ab")
    other = opened(write_parquet(tmp_path / "c.parquet", range(1, 6)))
    assert here.fingerprint == there.fingerprint != other.fingerprint


def test_unknown_columns_are_listed_and_typos_corrected(tmp_path):
    root = write_parquet(tmp_path / "q.parquet", [0], ask=["q"], answer=["a"])
    with pytest.raises(ConfigError, match="image, ask, answer is the prompt"):
        opened(root)
    with pytest.raises(ConfigError, match="Did you mean 'ask'"):
        opened(root, prompt="aks")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{not json", r"line 2 of .*q\.jsonl"),
        ('{"image": "0.png", "question": "q"}', "row 1 of .* has no response"),
        ('{"image": "gone.png", "question": "q", "answer": 1}', r"row 1 of .*gone\.png"),
        ('{"image": "q.jsonl", "question": "q", "answer": 1}', "not one of PNG, JPEG"),
        ('{"image": "https://example.org/a", "question": "q", "answer": 1}', "is a URL"),
    ],
)
def test_a_bad_row_is_named(tmp_path, line, message):
    (tmp_path / "q.jsonl").write_text('{"image": "0.png", "question": "q", "answer": 0}\n' + line)
    with pytest.raises(DataError, match=message):
        next(opened(tmp_path).images([1], SMALL))


@pytest.mark.parametrize("dataset", [iter([]), [("image", "question", "answer")]])
def test_an_object_of_the_wrong_kind_is_refused(dataset):
    with pytest.raises(ConfigError, match="mine: "):
        wrap_dataset(dataset, {}, "mine")
