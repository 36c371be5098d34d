import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from callyard.files.dates import iso_date
from callyard.files.numbers import Numbers
from callyard.files.rows import BadCell, FileError

CLEAN = [{"order_id": "007", "amount": 1234.5, "paid": True}, {"order_id": "Zoë", "amount": -2}]


@pytest.mark.parametrize(
    "text",
    [
        "order_id,amount,paid\n007,1234.5,true\nZoë,-2,\n",
        "\ufeffOrder ID,AMOUNT,Paid\r\n007,1234.50,TRUE\r\nZoë,-2",
        "order_id;amount;paid\r007;1.234,5;yes\rZoë;\u22122;\r",
        "order_id\tamount\tpaid\n007\t1 234,5\t1\nZoë\t-2\t \n",
        'sep=,\norder_id,amount,paid,,\n007,"1,234.5",true,,\n,,,,\n\nZoë,-2,,,\n',
        "Amount;;\nExported on Monday, by Kim;;\n\norder_id;amount;paid\n007;1234,5;true\nZoë;-2;\n",
        'order_id, amount, paid\n"007", 1234.5, true\nZoë   , -2,\n',
        ",order_id,amount,paid\n0,007,1234.5,True\n1,Zoë,-2,\n",
        "order_id,amount,paid\n007,1234.5,true\norder_id,amount,paid\nZoë,-2,\n",
        "Here you are:\n```csv\norder_id,amount,paid\n007,1234.5,true\nZoë,-2,\n```\n\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert [arguments for _, arguments in read(text)] == CLEAN


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.lists(st.text('a0 ,;\t"\r\né').filter(str.strip), max_size=4), st.sampled_from(",;\t|"))
def test_text_arrives_as_it_was_written(read, cells, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("order_id", "note"), *zip(cells, cells, strict=True)])
    assert [row for _, row in read(text.getvalue())] == [{"order_id": each, "note": each} for each in cells]


def test_what_follows_a_fenced_table_is_refused_and_hides_no_total(read):
    good, total, rest = read("```\norder_id,amount\nA,1\nTotal,1\n```\n\nAnything else?\nB,2\n")
    assert good == (3, {"order_id": "A", "amount": 1})
    assert "looks like a total" in total[1]
    assert rest[1].startswith("Line 7: Nothing below the closing ``` ran.")


def test_lines_are_counted_through_titles_gaps_and_cells_of_several_lines(read):
    assert [line for line, _ in read('\nOrders\norder_id,note\nA,"x\ny"\n\nB,z\n')] == [4, 7]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (b"B,1,2,3", "has 4 cells, but the header names 3"),
        (b'"B"x,1', "quotes in this row do not pair up"),
        (b"caf\xe9,1", "--encoding cp1252"),
        (b'B,"1,234"', 'Line 2: amount: "1,234" could be 1234 or 1.234. Name the decimal mark'),
        (b"B,1,1.000", 'count: "1.000" could be'),
        (b"B,1,1.23457E+15", "has lost digits"),
        (b"B,$5", 'Expected a number, got "$5"'),
        (b",1", "order_id: This parameter is required"),
    ],
)
def test_a_bad_row_is_refused_and_the_next_is_read(read, row, said):
    (line, message), after = read(b"order_id,amount,count\n" + row + b"\nC\n")
    assert (line, after) == (2, (3, {"order_id": "C"}))
    assert said in message


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("A,1\nB,2\n", "is not a header for book"),
        ("order_id,amuont\nA,1\n", 'Did you mean "amount"'),
        ("order_id,Order ID\nA,B\n", "Columns 1 and 2 are both"),
        ("amount\n1\n", "no column for order_id"),
        ("order_id\nA\n".encode("utf-16"), "--encoding utf-16"),
        (b"PK\x03\x04\0", "Save it as CSV"),
    ],
)
def test_a_table_that_cannot_be_meant_is_refused_whole(read, content, said):
    with pytest.raises(FileError, match=said):
        read(content)


def test_options_settle_what_the_file_leaves_open(read):
    content = "order_id;amount;day;Client\nZoë;1.234;01/02/2024;x\n".encode("utf-16")
    rows = read(content, encoding="utf-16", decimal=",", dates="dmy", skip_columns=["client"])
    assert rows == [(2, {"order_id": "Zoë", "amount": 1234, "day": "2024-02-01"})]


def test_a_decimal_keeps_its_digits(read):
    assert read("order_id;price\nA;1.234,50\n") == [(2, {"order_id": "A", "price": "1234.50"})]


def test_a_total_under_the_table_does_not_run(read):
    named_so, other, (_, message) = read("order_id,amount\nTotal,1\nA,2\nTOTAL:,3\n\n")
    assert (named_so, other) == ((2, {"order_id": "Total", "amount": 1}), (3, {"order_id": "A", "amount": 2}))
    assert message.startswith("Line 4: The last row looks like a total.")


def test_without_a_tool_each_row_names_its_own(read):
    assert read('Tool,Arguments\nbook,"{""order_id"": ""A""}"\n', spec=None) == [(2, {"order_id": "A"})]
    with pytest.raises(FileError, match="needs --tool"):
        read("order_id\nA\n", spec=None)


@given(st.integers(-(10**12), 10**12), st.integers(0, 4), st.sampled_from([".,", ",.", ", ", ".'", ".", ","]))
def test_a_number_is_read_rightly_or_refused_and_never_refused_once_its_mark_is_named(units, places, marks):
    number = units / 10**places
    written = f"{number:,.{places}f}".translate({ord("."): marks[0], ord(","): marks[1:]})
    assert float(Numbers(marks[0], ";").plain(written, whole=False)) == number
    try:
        assert float(Numbers(None, ";").plain(written, whole=False)) == number
    except BadCell:
        assert written[-4] in ".,"


def test_a_point_before_three_digits_is_decimal_until_a_decimal_comma_is_seen():
    numbers = Numbers(None, "\t")
    assert [numbers.plain(cell, whole=False) for cell in ("59.913", "2,5")] == ["59.913", "2.5"]
    with pytest.raises(BadCell, match="could be"):
        numbers.plain("59.913", whole=False)


@given(st.dates().filter(lambda day: day.year >= 1000), st.sampled_from(["dmy", "mdy"]), st.sampled_from("./-"))
def test_a_date_is_read_rightly_or_refused_and_never_refused_once_its_order_is_named(day, order, mark):
    parts = {"d": day.day, "m": day.month, "y": day.year}
    written = mark.join(str(parts[each]) for each in order)
    assert iso_date(written, order, False) == day.isoformat()
    try:
        assert iso_date(written, None, False) == day.isoformat()
    except BadCell:
        assert day.day <= 12


@pytest.mark.parametrize(
    ("cell", "iso"),
    [
        ("1 Feb 2024", "2024-02-01T00:00:00"),
        ("2024/02/01 9:05", "2024-02-01T09:05:00"),
        ("12/31/2024 11:59 PM", "2024-12-31T23:59:00"),
        ("Feb 1, 2024 10:00 GMT+2", "2024-02-01T10:00:00+02:00"),
        ("1 Feb 2024 10:00 UTC", "2024-02-01T10:00:00+00:00"),
    ],
)
def test_a_moment_with_one_reading_is_converted(cell, iso):
    assert iso_date(cell, None, True) == iso


@pytest.mark.parametrize(
    "cell",
    ["01/02/2024", "1/2/24", "45323", "Feb 2024", "31/02/2024", "soon", "1 Feb 2024 10:00 CST", "1 2 2024"],
)
def test_a_date_is_not_guessed(cell):
    with pytest.raises(BadCell):
        iso_date(cell, None, True)
