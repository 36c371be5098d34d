import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callyard import Step
from callyard.files.jsonvalues import values
from callyard.files.rows import FileError

A = {"order_id": "A"}
CALL = '{"tool": "book", "arguments": {"order_id": "A"}}'
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a"\\[]{},\n é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('k"]}'), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(JSON, max_size=5), st.sampled_from([None, 1]), st.integers(1, 30))
def test_an_array_gives_its_items_and_their_lines_wherever_the_text_is_cut(items, indent, size):
    text = json.dumps(items, indent=indent)
    found = list(values((text[at : at + size] for at in range(0, len(text), size)), 1, 10**6))
    assert [json.loads(item) for _, item in found] == items
    for line, item in found:
        assert item.split("\n")[0] in text.split("\n")[line - 1]


def test_an_endless_array_is_read_as_it_is_needed():
    def pieces():
        yield "["
        while True:
            yield '{"a": 1},'

    assert next(values(pieces(), 1, 100)) == (1, '{"a": 1}')


def test_a_bracket_that_never_closes_does_not_take_all_memory():
    with pytest.raises(FileError, match="starts at line 1 is longer than 100"):
        list(values(["[{", *['"a": 1,\n'] * 100], 1, 100))


@pytest.mark.parametrize(
    "line",
    [
        CALL,
        '{"tool": "book", "arguments": "{\\"order_id\\": \\"A\\"}", "id": 7, "comment": "mine"}',
        '{"name": "book", "arguments": {"order_id": "A"}}',
        '{"id": "1", "type": "function", "function": {"name": "book", "arguments": "{\\"order_id\\": \\"A\\"}"}}',
        '{"type": "function_call", "call_id": "1", "name": "book", "arguments": "{\\"order_id\\": \\"A\\"}"}',
        '{"type": "tool_use", "id": "1", "name": "book", "input": {"order_id": "A"}}',
        '{"functionCall": {"name": "book", "args": {"order_id": "A"}}}',
    ],
)
def test_a_line_is_a_call_in_our_shape_or_a_providers(read, line):
    assert read(line, "in.jsonl", None) == [(1, A)]


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("in.jsonl", f"\ufeff\r\n{CALL}\r\n \r\n\ufeff{CALL}", [2, 4]),
        ("in.json", f"{CALL}\n{CALL}\n", [1, 2]),
        ("in.json", f"[{CALL},{CALL}]", [1, 1]),
        ("in.txt", f"\ufeff[\r\n{CALL},\r\n{CALL},\r\n]", [2, 3]),
        ("in", json.dumps(json.loads(CALL), indent=1) * 2, [1, 6]),
        ("in.json", "[]", []),
        ("in.jsonl", "", []),
    ],
)
def test_layouts_give_the_same_calls(read, name, text, lines):
    assert read(text, name, None) == [(line, A) for line in lines]


@pytest.mark.parametrize("layout", ["{}\n{}\n{}", "[{},\n{},\n{}]"])
@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ('{"tool": "book", "arguments": {"order_id": "A", "order_id": "B"}}', "given twice"),
        ('{"tool": "book", "tool": "refund", "arguments": {}}', "given twice"),
        ('{"tool": "book", "arguments": {}, "\\u0061rguments": {}}', "given twice"),
        ('{"type": "tool_use", "name": "book", "input": {"count": 1, "count": 2}}', "given twice"),
        ('{"tool": "book", "arguments": {"order_id": "A", "amount": NaN}}', "amount: Expected a finite"),
        ("{'tool': 'book'}", "Line 2: The text is not valid JSON"),
        ('{"tool": "book", "args": {}}', 'There is "args" but no "arguments"'),
        ('{"tool": "book", "arguments": {}, "after": ["a"]}', "belongs to a step"),
        ('{"tool": "book", "arguments": {}, "key": "k"}', 'cannot set "key"'),
        ('{"tool": 7}', "must be text"),
        ('{"order_id": "A"}', "add --tool"),
        ('{"choices": {"a": "yes", "b": "no"}}', "add --tool"),
        ('{"name": "book", "parameters": {"order_id": "A"}}', 'There is "parameters" but no "arguments"'),
        ("42", "add --tool"),
        pytest.param('{"tool": "book", "arguments": ' + "[" * 5000 + "]" * 5000 + "}", "nested", id="deep"),
    ],
)
def test_a_bad_row_is_refused_and_its_neighbours_are_read(read, layout, bad, said):
    before, (line, message), after = read(layout.format(CALL, bad, CALL), "in.json", None)
    assert (before, line, after) == ((1, A), 2, (3, A))
    assert said in message


@pytest.mark.parametrize("line", ['{"tool": "book"}', '{"name": "book", "id": "1"}'])
def test_a_call_may_have_no_arguments(read, line):
    ((_, message),) = read(line, "in.jsonl", None)
    assert "order_id: This parameter is required" in message


def test_big_integers_stay_exact(read):
    text = f'[{{"order_id": "A", "count": {10**40 + 1}}}]'
    assert read(text, "in.json") == [(1, A | {"count": 10**40 + 1})]


def test_bytes_that_are_not_text_spoil_only_their_row(read):
    (_, message), good = read(b'{"order_id": "caf\xe9"}\n{"order_id": "A"}', "in.jsonl")
    assert "--encoding" in message
    assert good == (2, A)


@pytest.mark.parametrize(("end", "line"), [('{"tool": "bo', 3), ("", 1)])
def test_an_array_that_is_cut_off_says_so(read, end, line):
    good, (at, message) = read(f"[\n{CALL},\n{end}", "in.json", None)
    assert (good, at) == ((2, A), line)
    assert "not closed" in message


def test_steps_keep_their_lines(read):
    text = f'{{"mode": "sequential", "steps": [\n{CALL},\n\n{CALL},\n{{"tool": "b", "after": "a"}}]}}'
    steps = read(text, "in.json", None)
    assert steps.steps == [Step("book", A, after=[]), Step("book", A, after=[]), Step("b", after="a")]
    assert (steps.lines, steps.mode) == ([2, 4, 5], "sequential")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"steps": [\n{"tool": "a", "input": {}}]}', "line 2: .*unknown field `input`"),
        ('{"steps": [{"tool": "a", "arguments": {"n": 1, "n": 2}}]}', "given twice"),
        ('{"steps": [{"tool": "a"},]}', "not valid JSON"),
        ('```json\n{"steps": []}\n```', "line 1: JSON starts with"),
        ('{"steps": [], "mode": "fast"}', "mode"),
        ('{"steps": []}\n{"steps": []}', "line 2: Nothing may follow"),
        ('{"steps": [\n{"tool": "a"}', "not closed"),
    ],
)
def test_a_mistake_in_steps_refuses_them_all(read, text, said):
    with pytest.raises(FileError, match=said):
        read(text, "in.json", None)
