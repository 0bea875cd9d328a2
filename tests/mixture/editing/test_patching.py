"""Changing the values of a YAML or JSON file, with the rest of its text kept."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robomix.mixture.config import document_text, read_values
from robomix.mixture.editing import Rearranged, UnsafeEditError, YamlText, patched


def changed(text, new, name="m.yaml", encoding="utf-8"):
    content, path = text.encode(encoding), Path(name)
    return patched(YamlText(content), read_values(path, content), new, path).decode(encoding)


@pytest.mark.parametrize(
    ("text", "new", "expected"),
    [
        ("a: 1  # one\n", {"a": 2}, "a: 2  # one\n"),
        ("a:  # none\nb: 1", {"a": [1], "b": 1, "c": 2}, "a: [1]  # none\nb: 1\nc: 2\n"),
        ("a: [1, '2']  # x\n", {"a": [1, "2", 3]}, "a: [1, '2', 3]  # x\n"),
        ("a: [1, 2, 3]\n", {"a": [1, 3]}, "a: [1, 3]\n"),
        ("a: [1, 2, 3]\n", {"a": [1]}, "a: [1]\n"),
        ("a: [1, 2, 3]\n", {"a": [3, 4]}, "a: [3, 4]\n"),
        ("a:\n- 1  # x\n- 2\n\nb: 1\n", {"a": [1, 3], "b": 1}, "a:\n- 1  # x\n- 3\n\nb: 1\n"),
        ("a:\n  - 1  # x\n  - 2\n", {"a": [2]}, "a:\n  # - 1  # x\n  - 2\n"),
        ("a:\n- 1\nb: 1\n", {"a": [], "b": 1}, "a: []\nb: 1\n"),
        ("a: [\n  1,  # x\n  2  # y\n]", {"a": [1, 2, 3]}, "a: [\n  1,  # x\n  2,  # y\n  3\n]"),
        ("a: [\n  1,\n  2,\n]", {"a": [1, 3]}, "a: [\n  1,\n  3,\n]"),
        ("a: |\n  # text\n\n# end\n", {"a": "# text\n", "b": 1}, "a: |\n  # text\nb: 1\n\n# end\n"),
        ("a: '#'\nb: 1\n", {"b": 1}, "b: 1\n"),
        ("- a: 1\n# - a: 2\n", [{"a": 1, "b": 2}], "- a: 1\n  b: 2\n# - a: 2\n"),
        ("a: 1\n", {"a": 1, "b": {2: {"first": 3}}}, "a: 1\nb:\n  2: {first: 3}\n"),
        ("a: &x [1]\nb: *x\n", {"a": [1], "b": [1, 2]}, "a: &x [1]\nb: [1, 2]\n"),
        ("a: &x {k: 1}\nb: {<<: *x}", {"a": {"k": 1}, "b": {"k": 2}},
         "a: &x {k: 1}\nb: {<<: *x, k: 2}"),
        ('{\n\t"a": 1\n}', {"a": 1, "b": {2: "é"}}, '{\n\t"a": 1,\n\t"b": {"2": "é"}\n}'),
        ('{\n "a": 1,\n "b": 2\n}', {"a": 1}, '{\n "a": 1\n}'),
        ("- 1  # x\n- 2  # y\n", Rearranged([3, 4, 2], [0, 0, 1]), "- 3  # x\n- 4\n- 2  # y\n"),
    ],
)  # fmt: skip
def test_only_the_text_of_changed_values_changes(text, new, expected):
    assert changed(text, new) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-32-be"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_the_encoding_its_mark_and_the_line_ends_are_kept(encoding, end):
    text = f"\ufeffa: 1  # 🤖{end}b:{end}    c: 2{end}"
    new = {"a": 1, "b": {"c": 2, "d": "ü"}, "e": 3}
    assert changed(text, new, encoding=encoding) == f'{text}    d: "ü"{end}e: 3{end}'


def test_a_value_that_an_alias_repeats_is_not_changed():
    with pytest.raises(UnsafeEditError, match="an alias repeats &x"):
        changed("a: &x [1]\nb: *x\n", {"a": [1, 2], "b": [1]})


@pytest.mark.parametrize(
    "text",
    ['say "hi"', "it's", "a\nb", "a # b", "a: b", "${X}", "yes", "null", "010", "1e3", "🤖", "- a",
     "*a", "{a}", "a, b", "C:\\new", "\x7f\x85\u2028\ufeff", "\U000e0001", "<<", " a "],
)  # fmt: skip
def test_any_text_stays_text(text):
    for name, before in (("m.yaml", "a: 1\n"), ("m.yaml", "{a: 1}"), ("m.json", '{"a": 1}')):
        content = changed(before, {"a": 1, text: text}, name).encode()
        assert read_values(Path(name), content) == {"a": 1, text: text}


VALUES = st.recursive(
    st.integers(0, 3) | st.sampled_from(["a", "b #", None]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("abcd"), inner),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(st.sampled_from("abc"), VALUES, min_size=1)


@settings(max_examples=60, derandomize=True)
@given(DOCUMENTS, DOCUMENTS)
def test_any_values_can_become_any_others(old, new):
    block = document_text(old, Path("m.yaml"))
    for text in (block, block.replace("\n", "  # c\n"), json.dumps(old), json.dumps(old, indent=1)):
        assert read_values(Path("m.yaml"), changed(text, new).encode()) == new
