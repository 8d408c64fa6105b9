"""Tests that each file layout yields its sentences, or names the option that resolves it."""

import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from svae import InputError
from svae.files.export import format_delimited
from svae.files.formats import list_sheets
from svae.files.lines import Upload
from svae.files.options import AmbiguousColumnError, AmbiguousFormatError, ReadOptions
from svae.files.pairs import read_pairs
from svae.files.reader import read_sentences, read_table

SENTENCES = ["The parcel came late.", "We liked the soup.", "Nobody answered the phone."]
RECORDS = [{"text": sentence, "label": 1} for sentence in SENTENCES]
TEXT_ROWS = [["text"], *([sentence] for sentence in SENTENCES)]
GERMAN = "Er kam am 3. Oktober an. Das war gut."


def make_upload(name, lines):
    return Upload(name, "\n".join(lines).encode())


def make_json(value):
    return Upload("a.json", json.dumps(value).encode())


def make_workbook(name="a.xlsx", styled_cell=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        if styled_cell:
            sheet[styled_cell].number_format = "0.00"
    book.save(file := io.BytesIO())
    return Upload(name, file.getvalue())


def make_parquet(**columns):
    pyarrow.parquet.write_table(pa.table(columns), file := io.BytesIO())
    return Upload("a.parquet", file.getvalue())


def read_texts(source, **options):
    """Return the texts, after checking that both readers agree on them."""
    texts = read_table(source, ReadOptions(**options)).texts
    assert list(read_sentences(source, ReadOptions(**options))) == texts
    return texts


def assert_ambiguous(source, setting, **options):
    for read in read_table, read_sentences:
        with pytest.raises(AmbiguousFormatError, match=f"--{setting}") as raised:
            read(source, ReadOptions(**options))
        assert raised.value.option == setting


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize("template", ["{text}{separator}{label}", "{label}{separator}{text}"])
def test_labels_in_text_file_require_separator(separator, template):
    lines = [
        template.format(text=text, separator=separator, label=index % 2)
        for index, text in enumerate(SENTENCES)
    ]
    assert_ambiguous(source := make_upload("a.txt", lines), "separator")
    assert read_texts(source, separator=separator) == SENTENCES
    assert read_texts(source, separator="") == lines


@pytest.mark.parametrize(
    "lines",
    [
        ["\tIndented, with a tab.", "\tSo is this."],
        ["Yes, it came", "No, it left"],
        ["1,000 people came", "It cost 2,500"],
        ["[1] A footnote.", '{"Braces"} are text.'],
    ],
)
def test_prose_is_not_mistaken_for_table(lines):
    assert read_texts(make_upload("a.txt", lines)) == lines


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a"])
@pytest.mark.parametrize("lines", [[*map(json.dumps, RECORDS)], [json.dumps(RECORDS, indent=1)]])
def test_json_is_recognized_under_any_suffix(name, lines):
    assert read_texts(source := make_upload(name, lines)) == SENTENCES
    assert read_texts(source, column="text") == SENTENCES


def test_json_lines_from_standard_input(monkeypatch):
    content = "\n".join(map(json.dumps, RECORDS)).encode()
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content)))
    assert read_table(Path("-")).texts == SENTENCES


@pytest.mark.parametrize(
    "value",
    [
        {"name": "spring", "sentences": SENTENCES},
        {"name": "spring", "tags": ["a", "b"], "answers": SENTENCES},
        {"title": "Answers from the spring survey", "labels": ["a", "b"], "data": RECORDS},
        {"text": SENTENCES, "tokens": [sentence.split() for sentence in SENTENCES]},
        {"response": {"count": 3, "items": RECORDS}},
        {"columns": ["text", "label"], "data": RECORDS},
        dict(zip(["a1", "b2", "c3"], RECORDS, strict=True)),
        [[sentence, "pos"] for sentence in SENTENCES],
        [["id", "review"], *enumerate(SENTENCES)],
        [{"source": "web form", "data": {"text": sentence}} for sentence in SENTENCES],
    ],
)
def test_json_layouts(value):
    assert read_texts(make_json(value)) == SENTENCES


def test_single_json_record_is_one_row():
    for key in "text", "comment":
        assert read_texts(make_json({key: SENTENCES[0], "tags": ["a", "b"]})) == SENTENCES[:1]


def test_nested_column_is_named_by_path_and_parent_is_preserved():
    source = make_json([{"text": "A title", "data": {"body": text}} for text in SENTENCES])
    table = read_table(source, ReadOptions("data.body"))
    assert table.rows[0] == ["A title", {"body": SENTENCES[0]}, SENTENCES[0]]
    assert table.texts == SENTENCES and read_table(source).columns == ["text", "data"]


@pytest.mark.parametrize("rows, column", [(SENTENCES, "test"), (RECORDS, "test.text")])
def test_several_json_lists_require_choice(rows, column):
    source = make_json({"train": rows, "test": rows[:2]})
    with pytest.raises(AmbiguousColumnError, match="several lists: train, test") as raised:
        read_table(source)
    assert column in raised.value.columns
    assert read_texts(source, column=column) == read_texts(source, sheet="test") == SENTENCES[:2]


def test_nested_value_is_never_encoded_as_text():
    source = make_json([{"text": SENTENCES[0]}, {"text": ["we", "went"]}])
    usable, problems = read_table(source).validate_texts()
    assert usable == {0: SENTENCES[0]} and problems[0].startswith("Row 2 has list, not text")
    with pytest.raises(InputError, match="Row 2 has list"):
        read_sentences(source)


def test_parquet_bytes_and_structs():
    assert read_texts(make_parquet(text=[text.encode() for text in SENTENCES])) == SENTENCES
    assert read_texts(make_parquet(source=["web form"] * 3, data=RECORDS)) == SENTENCES
    with pytest.raises(InputError, match="Row 1 has bytes"):
        read_sentences(make_parquet(text=[b"\x89PNG"]))


def test_shifted_row_is_reported_and_keeps_its_cells():
    table = read_table(make_upload("a.csv", ["id,text,note", "1,We left.,", "2,Rain, so we ran.,"]))
    usable, problems = table.validate_texts()
    assert usable == {0: "We left."} and problems[0].startswith("Line 3 has 4 cells")
    assert ",".join(table.rows[1]) == "2,Rain, so we ran.,"


def test_trailing_separator_on_every_row_is_ignored():
    source = make_upload("a.csv", ["id,text", *(f"7,{text}," for text in SENTENCES)])
    assert read_texts(source) == SENTENCES


@pytest.mark.parametrize("first", ["Please stop writing to me.", "Why is it late?", "Stop it"])
def test_label_called_text_is_not_assumed_to_be_header(first):
    lines = [f"text\t{first}", f"email\t{SENTENCES[0]}", f"phone\t{SENTENCES[1]}"]
    assert_ambiguous(source := make_upload("a.tsv", lines), "header")
    assert read_texts(source, header=False) == [first, *SENTENCES[:2]]


def test_labels_do_not_replace_empty_text_column():
    assert_ambiguous(make_upload("a.csv", ["id,comment,topic", "1,,post", "2,,food"]), "column")


@pytest.mark.parametrize(
    "header, template",
    [
        ("id,text_a,text_b,score,year,source,genre", "{0},{1},{2},{3},2015,web,news"),
        ("id,gold,left,right", "{0},{3},{1},{2}"),
        ("left,gold,right", "{1},{3},{2}"),
        ("", "main-news,MSRpar,2012test,{0},{3},{1},{2}"),
    ],
)
def test_pair_columns_are_found_by_content(header, template):
    rows = zip(range(3), SENTENCES, SENTENCES[::-1], [0.5, 5, 1], strict=True)
    pairs = read_pairs(make_upload("a.csv", [header, *(template.format(*row) for row in rows)]))
    assert (pairs.first, pairs.second) == (SENTENCES, SENTENCES[::-1])
    assert pairs.values.tolist() == [0.5, 5, 1]


@pytest.mark.parametrize(
    "header, template",
    [("left,right,year,gold", "{1},{1},201{0}0,{0}.5"), ("review,topic,stars", "{1},food,{0}.5")],
)
def test_unclear_pair_columns_are_rejected(header, template):
    lines = [header, *(template.format(*row) for row in enumerate(SENTENCES))]
    with pytest.raises(InputError, match="sentence1, sentence2, score"):
        read_pairs(make_upload("a.csv", lines))


@pytest.mark.parametrize(
    "options",
    [
        {"Empty": [], "Data": TEXT_ROWS},
        {"Notes": [["This export was made for the survey."]], "Data": TEXT_ROWS},
        {"Data": [["id", "comment"], *enumerate(SENTENCES)], "Notes": [["Exported in spring."]]},
        {"styled_cell": "XFD3", "Data": TEXT_ROWS},
        {"Data": [["Report"], *[[]] * 30, ["id", "text"], *enumerate(SENTENCES)]},
        {"name": "a.xlsm", "Data": TEXT_ROWS},
    ],
)
def test_workbook_layouts(options):
    assert read_texts(make_workbook(**options)) == SENTENCES


def test_several_sheets_with_data_require_choice():
    source = make_workbook(Train=TEXT_ROWS, Test=TEXT_ROWS[:2])
    assert list_sheets(source) == ["Train", "Test"]
    assert_ambiguous(source, "sheet")
    assert_ambiguous(source, "sheet", sheet="Valid")
    assert read_texts(source, sheet="test") == SENTENCES[:1]


def test_workbook_escapes_are_decoded():
    assert read_texts(make_workbook(Data=[["text"], ["Two_x000D_\nlines"]])) == ["Two\nlines"]


def test_unsupported_workbook_format_is_named():
    with pytest.raises(InputError, match=r"Save it as \.xlsx"):
        read_table(Upload("a.xls", b"\xd0\xcf\x11\xe0\0"))


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("明日は朝から雨が降るそうです。傘を持って行きましょう。", "shift_jis"),
        ("我们明天早上一起去学校。这个问题不是很难。他已经回家了。", "gbk"),
        ("I can\u2019t come today.", "cp1252"),
    ],
)
def test_legacy_encoding_is_detected(text, encoding):
    assert read_texts(Upload("a.txt", text.encode(encoding))) == [text]


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("Dziś pada śnieg, więc proszę zostać w domu.", "iso8859-2"),
        ("I don\u2019t like the café. We can\u2019t come today.", "mac-roman"),
    ],
)
def test_uncertain_encoding_requires_option(text, encoding):
    assert_ambiguous(source := Upload("a.txt", text.encode(encoding)), "encoding")
    assert read_texts(source, encoding=encoding) == [text]


@pytest.mark.parametrize("line_count", [1, 900])
def test_stray_byte_in_utf8_names_its_line(line_count):
    content = "The minister said that he didn\u2019t know.\n".encode() * line_count + b"caf\xe9\n"
    with pytest.raises(AmbiguousFormatError, match=f"line {line_count + 1} has the byte 0xe9"):
        read_table(Upload("a.txt", content))


@pytest.mark.parametrize("name, header", [("a.txt", []), ("a.tsv", ["text"])])
def test_language_selects_splitting_rules(name, header):
    source = make_upload(name, [*header, GERMAN])
    assert len(read_texts(source, split=True)) == 3
    expected = ["Er kam am 3. Oktober an.", "Das war gut."]
    assert read_texts(source, split=True, language="de-AT") == expected
    with pytest.raises(InputError, match="ISO 639"):
        read_texts(source, split=True, language="German")
    with pytest.raises(InputError, match="Add --split"):
        read_texts(source, language="de")


def test_commands_accept_sheet_and_language(run_cli, tmp_path):
    workbook = make_workbook(English=TEXT_ROWS, German=[["text"], [GERMAN]])
    (path := tmp_path / workbook.name).write_bytes(workbook.content)
    result = run_cli("encode", path, "--sheet", "German", "--split", "--language", "de")
    assert "2 rows" in result.err and "sheet 'German'" in result.err


@pytest.mark.parametrize("figure", ["-0.3 ± 0.1", "+1.2 ± 0.4", "-2 to -1", "-0.1 [-0.2, -0.05]"])
def test_exported_figures_have_no_apostrophe(figure):
    assert format_delimited([[figure, "-1 ± 2+cmd|a"]], "\t") == f"{figure}\t'-1 ± 2+cmd|a\n"
