import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callyard import Result
from callyard.files.formats import format_for


def success(index, value):
    return index + 1, Result(id="a1", tool="echo", status="success", result=value, index=index)


@given(st.lists(st.text('a,\t"\r\né'), max_size=4), st.sampled_from(["o.csv", "o.tsv", "o.jsonl"]), st.data())
def test_output_that_is_cut_anywhere_gives_back_exactly_its_whole_results(texts, name, data):
    format = format_for(name)
    records = [format.encode([success(index, text)]) for index, text in enumerate(texts)]
    cut = data.draw(st.integers(0, sum(map(len, records))))
    whole = [(at, len(each)) for at, each in enumerate(records) if len(b"".join(records[: at + 1])) <= cut]
    found = format.read_back(io.BytesIO(b"".join(records)[:cut]))
    assert [(written.index, size) for written, size in found] == whole


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", " @SUM(A1)", "+47 22", "-x", "\tx", "007", "1/2", "'a")),
        ("plain", "plain"),
        (-5, "-5"),
        ({"a": [1]}, '{"a":[1]}'),
    ],
)
def test_text_stays_text_in_a_spreadsheet(value, cell):
    format = format_for("out.csv")
    text = (format.heading + format.encode([success(0, value)])).decode("utf-8-sig")
    assert next(csv.DictReader(io.StringIO(text, newline="")))["result"] == cell
