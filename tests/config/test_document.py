import json

import pytest

from robomix import ConfigError, limits
from robomix.config import read_document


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
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a:\n\t- 1", "line 2"),
        ("", "empty"),
    ],
    ids=["aliases", "recursive", "deep", "repeat", "code", "tab", "empty"],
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
