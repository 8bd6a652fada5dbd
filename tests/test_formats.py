"""JSON arrays, workbooks, text with spaces or no header, and fields of structs."""

import bz2
import datetime
import gzip
import json
import lzma
import random
import zipfile

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import messy

import crosstally as ct
from crosstally.sources.files import ndjson

ROWS = [{"y": "a", "yhat": "a"}, {"y": "b c", "yhat": "a"}, {"y": "a", "yhat": "a"}]
CELLS = [("a", "a", 2), ("b c", "a", 1)]
CSV = "y,yhat\na,a\nb c,a\na,a\n"


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def cells(source, y="y", yhat="yhat", **options):
    return ct.confusion_counts(source, y, yhat, output="polars", **options).rows()


READ = {
    "array.json": json.dumps(ROWS),
    "pretty.json": "\ufeff\r\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "array with no extension": json.dumps(ROWS, indent=2),
    "array.json.gz": gzip.compress(json.dumps(ROWS).encode()),
    "array.gz": gzip.compress(json.dumps(ROWS).encode()),
    "lines.jsonl.bz2": bz2.compress(pl.DataFrame(ROWS).write_ndjson().encode()),
    "two streams.csv.bz2": bz2.compress(CSV[:11].encode()) + bz2.compress(CSV[11:].encode()),
    "spaces.txt": 'y yhat\na a\n"b c" a\na a',
    "aligned.txt": 'March, model 3\n\n      y   yhat \r\n      a      a\r\n\r\n  "b c"      a  \r\n      a      a ',
    "write.table.txt": '"y" "yhat"\n"1" "a" "a"\n"2" "b c" "a"\n"3" "a" "a"\n',
    "write.table.tsv": '"y"\t"yhat"\n"r1"\t"a"\t"a"\n"r2"\t"b c"\t"a"\n"r3"\t"a"\t"a"\n',
    "write.csv": '"","y","yhat"\n"1","a","a"\n"2","b c","a"\n"3","a","a"\n',
    "title with both names.csv": "y and yhat\n" + CSV,
}


@pytest.mark.parametrize("name", READ)
def test_more_ways_to_save_rows(name, tmp_path):
    assert cells(saved(tmp_path, name, READ[name])) == CELLS


REFUSED = {
    "cut.json": (json.dumps(ROWS)[:-1], "array does not end"),
    "cut after a row.json": (json.dumps(ROWS)[:-1] + ",", "array does not end"),
    "no comma.json": (json.dumps(ROWS).replace("}, {", "} {"), "nor an array of objects"),
    "lists.json": ("[[1, 1], [0, 1]]", "nor an array of objects"),
    "a number among the objects.json": (json.dumps([*ROWS * 9999, 5]), "nor an array of objects"),
    "columns.json": ('{"y": {"0": 1}, "yhat": {"0": 1}}', "orient='records'"),
    "empty.json": ("[ ]", "is empty"),
    "utf-16.json": (json.dumps(ROWS).encode("utf-16"), "--encoding"),
    "latin-1.json": ('{"y": "é", "yhat": "é"}'.encode("latin-1"), "--encoding"),
    "rows.csv.xz": (lzma.compress(CSV.encode()), "compressed with xz"),
    "cut.csv.bz2": (bz2.compress(CSV.encode())[:-9], "truncated"),
    "unquoted space.txt": ("y yhat\na a\nb c a\n", "Line 3 .* 3 fields"),
    "empty field.txt": ("id y yhat\n1 a a\n2  a\n", "Line 3 .* 2 fields"),
    "unquoted row names.tsv": ("y\tyhat\n1\ta\ta\n2\tb\ta\n", "row.names=FALSE"),
    "decimal commas.csv": ("id,y,yhat\n1,0,0,75\n2,1,0,25\n", "Line 2 .* 4 fields"),
    "trailing separators.csv": ('"y","yhat"\n"a","b",\n"b","b",\n', "Line 2 .* 3 fields"),
    "no header.csv": (",,,,\na,b\n", "Choose from: 'a', 'b'.*--no-header"),
    "misspelt.txt": ("y y_hat\n1 1\n", "Did you mean 'y_hat'"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_cause(name, tmp_path):
    content, message = REFUSED[name]
    with pytest.raises(ct.CrosstallyError, match=message):
        cells(saved(tmp_path, name, content))


@pytest.mark.parametrize("seed", range(20))
def test_a_json_array_cut_into_blocks_anywhere(seed, tmp_path, monkeypatch):
    draw = random.Random(seed)
    for name in ("_HEAD_BYTES", "_BLOCK_BYTES"):
        monkeypatch.setattr(ndjson, name, 1 + 9 * seed)

    def text():
        return "<" + "".join(draw.choices('\\\\""[]{},\né', k=draw.randrange(4))) + ">"

    rows = [{"x": {"z": [text()[:-1]]}, "y": text(), "yhat": text()} for _ in range(40)]
    path = saved(tmp_path, "rows.json", json.dumps(rows, indent=draw.choice([None, 1]), ensure_ascii=seed % 2))
    assert cells(path) == cells(pl.DataFrame(rows))


def test_json_in_a_named_encoding(tmp_path):
    assert cells(saved(tmp_path, "rows.json", json.dumps(ROWS).encode("utf-16")), encoding="utf-16") == CELLS


@pytest.mark.parametrize(
    "content",
    [
        "1,2\n0,2\n",
        "\ufeff1;2\n\n0;2",
        "1\t2\ta,b\n0\t2\tc,d\n",
        " 1  2\n 0  2\n",
        "1;2;0,5\n0;2;0,25\n",
        "1,2,a;b\n0,2,c\n",
    ],
)
def test_no_header(content, tmp_path):
    assert cells(saved(tmp_path, "rows.txt", content), "1", "2", header=False) == [(0, 2, 1), (1, 2, 1)]


@pytest.mark.parametrize(
    ("content", "columns", "header", "message"),
    [
        ("a,b;c\nd,e;f\n", "12", False, "any of ',', ';'"),
        ("a,b\nc,d,e\n", "12", False, "Line 2 .* the first row has 2"),
        ("a,b\n", "02", False, "no header.*Choose from: '1', '2'"),
        ("0,0\n1,2\n0,1\n", "12", True, "header=False"),
    ],
)
def test_no_header_is_never_guessed_at(content, columns, header, message, tmp_path):
    with pytest.raises(ct.CrosstallyError, match=message):
        cells(saved(tmp_path, "rows.txt", content), *columns, header=header)


@pytest.fixture
def workbook(tmp_path):
    xlsxwriter = pytest.importorskip("xlsxwriter")
    pytest.importorskip("python_calamine")

    def save(**sheets):
        with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for place, row in enumerate(rows):
                    sheet.write_row(place, 0, row)
        return path

    return save


def test_a_sheet_follows_the_rules_of_csv(workbook):
    day = datetime.date(2026, 3, 1)
    rows = [["y; yhat"], [], [None, " Y", "yhat", "day", "w"], [None, 1, "1", day, 1e-12], [], [None, 0, True, day, 2]]
    path = workbook(Empty=[], Results=rows)
    assert cells(path, by="day", sample_weight="w") == [("2026-03-01", 0, 1, 2.0), ("2026-03-01", 1, 1, 1e-12)]
    assert cells(path.rename(path.with_suffix(""))) == [(0, 1, 1), (1, 1, 1)]
    assert cells(workbook(A=[[None, 7, "a, b"]]), "2", "3", header=False) == [("7", "a, b", 1)]


def test_several_sheets_are_never_chosen_between(workbook, run):
    path = workbook(Notes=[["hello"]], March=[["y", "yhat"], ["a", "b"]])
    with pytest.raises(ct.CrosstallyError, match=r"several sheets: 'Notes', 'March'.*--sheet"):
        cells(path)
    with pytest.raises(ct.CrosstallyError, match="Did you mean 'March'"):
        cells(path, sheet="march")
    assert "a,b,1" in run("matrix", path, "y", "yhat", "--sheet", "March", "--format", "csv").stdout


def test_a_zip_archive_is_no_workbook(tmp_path):
    pytest.importorskip("python_calamine")
    with zipfile.ZipFile(path := tmp_path / "rows.zip", "w") as archive:
        archive.writestr("rows.csv", CSV)
    with pytest.raises(ct.CrosstallyError, match="unzip it"):
        cells(path)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("rows.parquet", {"encoding": "cp1252"}),
        ("rows.parquet", {"header": False}),
        ("rows.json", {"header": False}),
        ("rows.csv", {"sheet": "A"}),
        ("rows.csv", {"storage_options": {"aws_region": "eu-west-1"}}),
    ],
)
def test_an_option_that_no_file_reads(name, option, tmp_path):
    getattr(pl.DataFrame(ROWS), f"write_{name[5:]}")(tmp_path / name)
    with pytest.raises(ct.CrosstallyError, match=f"{next(iter(option))} would do nothing"):
        cells(tmp_path / name, **option)


NESTED_WRITERS = {
    "rows.parquet": lambda frame, path: frame.write_parquet(path, row_group_size=99),
    "rows.arrow": pl.DataFrame.write_ipc,
    "rows.ndjson": pl.DataFrame.write_ndjson,
    "rows.json": pl.DataFrame.write_json,
}


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("name", NESTED_WRITERS)
def test_fields_of_structs(name, copies, tmp_path):
    flat = messy().with_columns(pl.when(pl.col("fold") > 1).then(pl.col("yhat", "flag", "w")))
    reply = pl.struct(label="yhat", more=pl.struct("flag", "w"), region=pl.lit("hidden"))
    nested = flat.select("y", pl.col("region").alias("reply.region"), reply=pl.when(pl.col("fold") > 1).then(reply))
    for copy in range(copies):
        NESTED_WRITERS[name](nested, tmp_path / f"{copy}{name}")
    by = {"region": "reply.region", "flag": "reply.more.flag"}
    expected = cells(pl.concat([flat] * copies), by=list(by), missing="wrong")
    assert cells(tmp_path, "y", "reply.label", by=by, missing="wrong") == expected
    for field, message in {
        "reply.lable": "Did you mean 'label'",
        "y.label": "no field 'label'",
        "reply": "one field",
    }.items():
        with pytest.raises(ct.CrosstallyError, match=message):
            cells(tmp_path, "y", field)


def test_a_json_field_that_first_appears_late(tmp_path):
    lines = '{"y": 1, "r": {"other": 1}}\n' * 9000 + '{"y": 1, "r": {"p": 1}}\n' * 9000 + '{"y": 0, "r": {"p": 0.5}}\n'
    assert cells(saved(tmp_path, "rows.ndjson", lines), "y", "r.p", threshold=0.5, missing="drop") == [
        (0, 1, 1),
        (1, 1, 9000),
    ]


def test_only_the_leaf_of_a_parquet_struct_is_read(tmp_path):
    table = pa.table({"y": [1, 0], "reply": pa.StructArray.from_arrays([["long"] * 2, [1, 1]], ["text", "label"])})
    pq.write_table(table, path := tmp_path / "rows.parquet")
    content, chunk = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0).column(1)
    assert chunk.path_in_schema == "reply.text"
    content[chunk.dictionary_page_offset : chunk.dictionary_page_offset + 20] = b"\xff" * 20
    path.write_bytes(content)
    assert cells(path, "y", "reply.label") == [(0, 1, 1), (1, 1, 1)]


@pytest.mark.parametrize("name", NESTED_WRITERS)
def test_lists_reach_the_column_rules_as_lists(name, tmp_path, monkeypatch):
    from crosstally.model.column import Column
    from crosstally.model.options import Options
    from crosstally.model.request import Request
    from crosstally.sources import columns, source_of

    monkeypatch.setattr(columns, "_from_polars", lambda values, *_, **__: Column(values))
    monkeypatch.setattr(ndjson, "_HEAD_BYTES", 30)
    frame = pl.DataFrame({"y": [[], ["a", "b"], None], "r": [{"p": [1.0]}, {"p": []}, {"p": [0.5]}]})
    NESTED_WRITERS[name](frame, tmp_path / name)
    request = Request.of(Options(), ("y", "y"), predictions=[("p", "r.p")])
    [[[batch]]] = [list(map(list, parts)) for parts in source_of(tmp_path).part_sets(request)]
    assert batch["actual"].values.to_list() == [[], ["a", "b"], None]
    assert batch["predicted"].values.to_list() == [[1.0], [], [0.5]]


def test_cells_of_a_sheet_that_do_not_show_their_value(tmp_path):
    xlsxwriter = pytest.importorskip("xlsxwriter")

    def accuracy(*rows, merged=()):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            book.add_worksheet()
            sheet = book.add_worksheet("rows")
            for cells in merged:
                sheet.merge_range(cells, "")
            for row, cells in enumerate([["y", "p", "g"], ["a", "a", "x"], *rows]):
                for column, cell in enumerate(cells):
                    if cell[0] in "=#":
                        sheet.write_formula(row, column, "=A2", None, cell * (cell[0] == "#"))
                    else:
                        sheet.write(row, column, cell)
        return ct.accuracy_score(tmp_path / "book.xlsx", "y", "p", by="g", missing="drop", output="polars").rows()

    assert accuracy(["a", "b"], ["a", "#N/A", "x", "=1/0"], merged=["C2:C3"]) == [("x", 0.5)]
    assert accuracy([], ["a", "b", "x"], merged=["A2:A3", "B2:B3", "C2:C3"]) == [("x", 0.5)]
    for cell, message in {"=A2": "never computed", "#DIV/0!": "the error #DIV/0!", "#NAME?": "the error"}.items():
        with pytest.raises(ct.CrosstallyError, match=message):
            accuracy([cell, cell])


def test_spaces_and_commas_with_no_header(tmp_path):
    (path := tmp_path / "rows.txt").write_text("a a x,y\nb b z,w\n")
    with pytest.raises(ct.CrosstallyError, match="may be separated by"):
        ct.accuracy_score(path, "1", "2", header=False)
    for name, text in {"a.csv": "a a,a a\n", "b.txt": "a, a\n", "c.txt": "a,a,2026-03-01 10:00\n"}.items():
        (path := tmp_path / name).write_text(text)
        assert ct.accuracy_score(path, "1", "2", header=False) == 1


@pytest.mark.parametrize("large", [0, 1 << 26])
def test_a_late_list_among_single_json_values(large, tmp_path, monkeypatch):
    monkeypatch.setattr("crosstally.sources.files.ndjson.LARGE_BYTES", large)
    (path := tmp_path / "rows.ndjson").write_text(start := '{"y": "[a]", "p": "[a]"}\n' * 5000)
    assert ct.accuracy_score(path, "y", "p") == 1
    for late in ('["a"]', '{"a": 1}'):
        path.write_text(start + f'{{"y": "a", "p": {late}}}\n')
        with pytest.raises(ct.CrosstallyError, match=r"'p' in .* lists or objects in others"):
            ct.accuracy_score(path, "y", "p")


def test_a_json_field_that_only_some_files_have(tmp_path):
    (tmp_path / "1.ndjson").write_text('{"y": 1, "p": 1}\n')
    (tmp_path / "2.ndjson").write_text('{"y": 1, "p": 0, "a": 9, "r": {"b": 1}}\n')
    for name in ("a", "r.b"):
        assert ct.accuracy_score(tmp_path, "y", "p", where=f"{name} IS NULL") == 1
    with pytest.raises(ct.CrosstallyError, match="Unknown column 'c'"):
        ct.accuracy_score(tmp_path, "y", "p", by="c")
