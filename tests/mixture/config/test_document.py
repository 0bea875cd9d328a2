import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robomix import ConfigError
from robomix.base import limits
from robomix.mixture.config import document_text, read_document, read_values


def write(folder, **files):
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder / f"{next(iter(files))}.json"


def test_ref_is_relative_to_the_including_file_and_recursive(tmp_path):
    (tmp_path / "sub").mkdir()
    write(tmp_path / "sub", b={"inner": {"$ref": "c.json"}}, c=[1, 2])
    assert read_document(write(tmp_path, a={"$ref": "sub/b.json"})) == {"inner": [1, 2]}


def test_siblings_merge_objects_and_replace_everything_else(tmp_path):
    base = {"deep": {"x": 1, "y": 2}, "list": [1, 2], "kept": 0}
    top = {"$ref": "base.json", "deep": {"y": {"$ref": "three.json"}}, "list": [9]}
    merged = read_document(write(tmp_path, top=top, base=base, three=3))
    assert merged == {"deep": {"x": 1, "y": 3}, "list": [9], "kept": 0}


def test_lists_are_not_spliced(tmp_path):
    assert read_document(write(tmp_path, a=[0, {"$ref": "b.json"}], b=[1, 2])) == [0, [1, 2]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a": {"$ref": "b.json"}, "b": {"$ref": "a.json"}}, "cycle"),
        ({"a": {"$ref": "gone.json"}}, "gone.json.*does not exist"),
        ({"a": {"$ref": 3}}, "must be the path"),
        ({"a": {"$ref": "b.json", "x": 1}, "b": [1]}, "does not hold an object"),
        ({"a": {"$ref": "\0"}}, "does not exist"),
        ({"a": {"$ref": "."}}, "Cannot read"),
    ],
)
def test_a_bad_ref_names_its_cause(tmp_path, files, cause):
    with pytest.raises(ConfigError, match=cause):
        read_document(write(tmp_path, **files))


def test_a_chain_of_refs_is_bounded(tmp_path):
    chain = {f"f{n}": {"$ref": f"f{n + 1}.json"} for n in range(limits.REF_DEPTH + 2)}
    with pytest.raises(ConfigError, match="files deep"):
        read_document(write(tmp_path, **chain))


def test_refs_that_multiply_are_refused(tmp_path):
    files = {f"f{n}": [{"$ref": f"f{n + 1}.json"}] * 10 for n in range(12)}
    with pytest.raises(ConfigError, match="expands to more"):
        read_document(write(tmp_path, **files, f12=list(range(1000))))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "expands to more",
        ),
        ("&a [*a]", "levels deep"),
        ("[" * 3000 + "]" * 3000, "levels deep"),
        ("a: 1\na: 2", "'a' appears twice"),
        ("a: &a {x: 1}\nb: {<<: *a, y: 1, y: 2}", "'y' appears twice"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a:\n\t- 1", "line 2"),
        ("", "empty"),
    ],
    ids=["aliases", "recursive", "deep", "repeat", "repeat-merged", "code", "tab", "empty"],
)
def test_bad_yaml_names_its_cause(tmp_path, text, cause):
    (tmp_path / "m.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        read_document(tmp_path / "m.yaml")


def test_yaml_merge_keys_work_and_do_not_multiply(tmp_path):
    levels = "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(50))
    (tmp_path / "m.yaml").write_text(f"a0: &a0 {{x: 1, y: 2}}\n{levels}b: {{<<: *a50, y: 3}}")
    assert read_document(tmp_path / "m.yaml")["b"] == {"x": 1, "y": 3}


def test_an_oversized_file_is_refused(tmp_path):
    with (tmp_path / "m.json").open("wb") as file:
        file.truncate(limits.MIXTURE_BYTES + 1)
    with pytest.raises(ConfigError, match="64 MiB"):
        read_document(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b'{"a": 1,\n}', "line 2.*trailing commas"), (b'{"a":\n"caf\xe9"}', "line 2: not UTF-8")],
)
def test_bad_json_names_its_line(tmp_path, data, cause):
    (tmp_path / "m.json").write_bytes(data)
    with pytest.raises(ConfigError, match=cause):
        read_document(tmp_path / "m.json")


def read_yaml(folder, text):
    (folder / "m.yaml").write_text(text)
    return read_values(folder / "m.yaml")


@pytest.mark.parametrize("header", ["", "%YAML 1.1\n---\n", "%YAML 1.2\n---\n"])
def test_only_the_plainest_spellings_are_numbers_and_flags(tmp_path, header):
    words = [
        "010",
        "no",
        "on",
        "y",
        "1e3",
        "1234e56",
        "0x10",
        "0o7",
        "1_000",
        "1:30",
        "1.",
        ".inf",
        "2024-05-01",
        "s3://lab/arm",
    ]
    assert read_yaml(tmp_path, f"{header}[{', '.join(words)}]") == words
    typed = read_yaml(tmp_path, f"{header}[-3, 1.10, .5, 1.0e+3, True, false, ~, '7']")
    assert repr(typed) == repr([-3, 1.1, 0.5, 1000.0, True, False, None, "7"])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"episodes":[1],"map":{"a":1}}', {"episodes": [1], "map": {"a": 1}}),
        (
            "{root: s3://lab/arm, name: , 'a:b'}",
            {"root": "s3://lab/arm", "name": None, "a:b": None},
        ),
        ("[C:/data, 'a:']", ["C:/data", "a:"]),
        ("a:: 1", {"a:": 1}),
        ("a: &task lift\n*task : [raise]", {"a": "lift", "lift": ["raise"]}),
        ("a: !!timestamp 2024-05-01", {"a": "2024-05-01"}),
    ],
)
def test_yaml_reads_as_people_type_it(tmp_path, text, value):
    assert read_yaml(tmp_path, text) == value


@pytest.mark.parametrize(
    "line",
    [
        "b: {episodes:[1]}",
        "b: {map:{0: 1}}",
        "b: [episodes:[1]]",
        "b: {weight:2}",
        "b: {name:}",
        "b: {name:, weight: 2}",
        "b: [name:]",
        "*task: [raise]",
        "b: {*task: [raise]}",
    ],
)
def test_a_missing_space_in_yaml_is_named(tmp_path, line):
    with pytest.raises(ConfigError, match=r"line 2, .*a space is missing after"):
        read_yaml(tmp_path, f"a: &task lift\n{line}\nc: 1\n")


@pytest.mark.parametrize("name", ["m.json", "m.yaml"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_is_read(tmp_path, name, encoding):
    (tmp_path / name).write_bytes('\ufeff{"task": "café"}'.encode(encoding))
    assert read_values(tmp_path / name) == {"task": "café"}


def test_a_json_file_does_not_wait_for_the_yaml_library(tmp_path):
    code = (
        "import sys; from robomix.mixture.config import read_document\n"
        "print(read_document(sys.argv[1]), 'ruamel.yaml' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, write(tmp_path, a=1)])
    assert printed.split() == [b"1", b"False"]


WORDS = (
    st.text(max_size=6)
    | st.text("01.e-+:_ ,[]{}#?*&'\"\n", max_size=5)
    | st.sampled_from(["no", "null", "<<", "=", "2024-05-01", "1.10", "\t\\words" * 40])
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=300)
@given(st.dictionaries(WORDS, VALUES, max_size=3), st.sampled_from(["m.yaml", "m.YML", "m.json"]))
def test_a_written_document_reads_back_equal(tmp_path_factory, value, name):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(document_text(value, path).encode())
    assert repr(read_values(path)) == repr(value)


def test_a_document_is_written_for_people_to_edit():
    value = {"datasets": [{"name": "no", "episodes": [1, 2]}], "action_freq": 1e-05}
    assert document_text(value, Path("m.yaml")) == (
        "datasets:\n- name: 'no'\n  episodes: [1, 2]\naction_freq: 1.0e-05\n"
    )
    assert document_text(value, Path("mixture")) == json.dumps(value, indent=2) + "\n"
