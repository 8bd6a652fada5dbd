"""Files as people save them give the clean file's result, or an error that names the cause."""

import datetime
import gzip
import os
import random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import close, messy, same_table

import crosstally as ct
from crosstally.sources.files import csv_text, delimited, ndjson, parquet, row_groups
from crosstally.util import progress

NEEDS_FILENO = pytest.mark.skipif(pa.__version__ < "25", reason="its files have no working fileno")
CLEAN = "id,y,yhat,note\n1,1,1,a\n2,0,1,b\n3,0,0,c\n4,1,1,d\n"
CELLS = [(0, 0, 1), (0, 1, 1), (1, 1, 2)]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def cells(source, **options):
    return ct.confusion_counts(source, "y", "yhat", output="polars", **options).rows()


VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "BOM": "\ufeffy,yhat\n1,1\n0,1\n0,0\n1,1\n",
    "title": 'Résultats, "model 3\n\n,,,\n' + CLEAN,
    "title that names a column": "y,by model\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n") + "  \n",
    "rows of separators": CLEAN.replace("\n3", "\n,,,\n , , ,\n,\n3") + '"","","",""\n',
    "no last line end": CLEAN.rstrip(),
    "header case and spaces": CLEAN.replace("y,yhat", " Y , YHat "),
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "space before quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "quoted separators and breaks": CLEAN.replace(",b", ',"b, and\n""more""\n9,9,9,9"'),
    "wrapped header": CLEAN.replace("note", '"long\nnote"'),
    "inch mark": CLEAN.replace(",b", ',5" disk'),
    "text after a closing quote": CLEAN.replace(",b", ',"The Wall" again'),
    "BOM in the rows": "y,yhat\n1,1\n\ufeff0,1\n0,0\n1,1\n",
    "floats": "y,yhat\n1.0,1\n0.00,1\n0,-0.0\n+1,1.000000000000000000e+00\n",
    "decimal commas": "y;yhat\n1,0;1\n0,0;1\n0;0\n1;1\n",
    "booleans": "y,yhat\nTRUE,true\nFalse,True\nfalse,FALSE\ntrue,1\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "Latin-1 in a column not read": CLEAN.replace(",b", ",é").encode("latin-1"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_as_people_save_it(variant, saved, engine):
    assert cells(saved(VARIANTS[variant]), engine=engine) == CELLS


BROKEN = {
    "short row": (CLEAN.replace("3,0,0,c", "3,0,0"), "Line 4 of .*rows.csv.* has 3 fields, but the header has 4"),
    "long row": ("Title\n\n" + CLEAN.replace(",b", ",b,c"), "Line 5 .* 5 fields"),
    "footer": (CLEAN + "4 rows\n", "Line 6"),
    "late short row": (CLEAN + "5,1,1,e\n" * 400_000 + "6,1\n", "Line 400006"),
    "open quote": (CLEAN.replace(",b", ',"b'), "Line 3 .* quote"),
    "open quote closed by another": (CLEAN.replace(",b", ',"b').replace(",c", ',"c'), "Line 3 .* quote"),
    "cut inside a quote": (CLEAN + '5,1,1,"e', "Line 6 .* quote"),
    "repeated header": (CLEAN + CLEAN, "repeats its header"),
    "repeated header and BOM": ("\ufeffy,yhat\na,a\n" * 2, "repeats its header"),
    "repeated quoted header and BOM": (
        '\ufeff"y","yhat"\n' + "a,a\n" * 2000 + '\ufeff"y","yhat"\n',
        "repeats its header",
    ),
    "short row in Latin-1": ((CLEAN + "café,1\n").encode("latin-1"), "Line 6"),
    "repeated column": ("y,yhat,y\n1,1,1\n", "More than one column"),
    "wrong column": (CLEAN.replace("yhat", "y_hat"), "'yhat' in the header of .*Did you mean 'y_hat'"),
    "empty": ("", "is empty"),
    "header alone": ("y,yhat", "no rows"),
    "Latin-1": ("y,yhat\né,é\n".encode("latin-1"), "not utf-8 text.*--encoding"),
    "UTF-16": (CLEAN.encode("utf-16"), "not utf-8 text.*--encoding"),
    "truncated gzip": (gzip.compress((CLEAN + "5,1,1,e\n" * 99_999).encode())[:-30], "rows.csv.*truncated"),
    "letter case": ("y,yhat\nCat,cat\n", "'Cat', 'cat' differ only in letter case.*--ignore-case"),
    "row with only an id": (CLEAN + "5,,,\n,,,\n", "'y' is missing .* in 1 row"),
    "scores": ("y,yhat\n" + "".join(f"1,0.{n}\n" for n in range(1, 9999)), "look like scores"),
    "scores with decimal commas": ("y;yhat\n1;0,25\n", "look like scores"),
}


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("fault", BROKEN)
def test_broken_or_ambiguous_csv(fault, saved):
    content, message = BROKEN[fault]
    with pytest.raises(ct.CrosstallyError, match=message):
        ct.accuracy_score(saved(content), "y", "yhat")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_named_encoding(encoding, saved):
    assert cells(saved("Café\ny,yhat\né,é\n".encode(encoding)), encoding=encoding) == [("é", "é", 1)]


def test_an_accent_is_the_same_however_it_was_typed(saved):
    assert cells(saved("y,yhat\n\u00e9,e\u0301\n")) == [("\u00e9", "\u00e9", 1)]


def test_keys_that_happen_to_be_digits_merge_with_text(saved):
    days = [saved("y,yhat,k\n1,1,7\n", "a.csv"), saved("y,yhat,k\n1,1,7\n1,1,b\n", "b.csv")]
    assert sum(ct.tally(day, "y", "yhat", by="k") for day in days) == ct.tally(days, "y", "yhat", by="k")


def test_one_code_keeps_all_labels_text_across_files(saved):
    parts = [saved("y,yhat\n7,7\n", "a.csv"), saved("yhat;y\n07;7\n", "b.CSV")]
    assert cells(parts) == [("7", "07", 1), ("7", "7", 1)]


@pytest.mark.parametrize("word", ["", "NA", "N/A", "#N/A", "NaN", "NULL", "\\N"])
@pytest.mark.parametrize("label", [1, "a"])
def test_words_for_missing(word, label, saved):
    assert cells(saved(f"y,yhat\n{label},{word}\n"), missing="wrong") == [(label, None, 1)]


def test_labels_can_name_what_looks_missing_or_alike(saved):
    path = saved("y,yhat,k\nNA,NA,NA\nEU,eu,\nEU,EU,\n")
    assert cells(path, labels=["NA", "EU", "eu"])[0] == ("NA", "NA", 1)
    counted = ct.tally(path, "y", "yhat", by="k")
    assert ct.accuracy_score(counted, labels=["NA", "EU"], ignore_case=True).fillna("").values.tolist() == [
        ["NA", 1],
        ["", 1],
    ]
    assert ct.confusion_counts(counted.rollup().relabel(str.lower), missing="drop").values.tolist() == [["eu", "eu", 2]]
    assert cells(path, missing="drop", ignore_case=True) == [("EU", "EU", 2)]
    assert cells(saved("y,yhat\n1.0,nan\n1,1\n"), missing="drop") == [(1, 1, 1)]
    assert cells(saved("y,yhat\n1.1,1.10\n"), labels=["1.1", "1.10"]) == [("1.1", "1.10", 1)]


def test_weights_and_scores_in_text(saved):
    path = saved("y;yhat;w\n1; 0,7 ;1,5\n0;0.2;2\n1;NA;1\n")
    assert cells(path, threshold=0.7, sample_weight="w", missing="wrong") == [(0, 0, 2.0), (1, 1, 1.5), (1, None, 1.0)]
    with pytest.raises(ct.CrosstallyError, match="'w' must hold numbers, but it holds '1,000'"):
        cells(saved('y,yhat,w\n1,1,"1,000"\n'), sample_weight="w")


@pytest.mark.parametrize("seed", range(60))
def test_header_search_fuzz(seed, saved):
    draw = random.Random(seed)
    separator, end = draw.choice(",;\t|"), draw.choice(["\n", "\r\n"])
    titles = ["".join(draw.choices("ab1 ,;\t|\"'#é", k=draw.randrange(20))) for _ in range(draw.randrange(6))]
    columns = {
        "y": "1001",
        "yhat": "1101",
        **{f"y{n}": [f'"{draw.choice(",;|")}"'] * 4 for n in range(draw.randrange(4))},
    }
    names = draw.sample(list(columns), len(columns))
    header = [draw.choice([name, name.upper(), f" {name} ", f'"{name}"']) for name in names]
    rows = [separator.join(row) for row in [header, *zip(*map(columns.get, names), strict=True)]]
    assert cells(saved(end.join(titles + rows) + end * draw.randrange(3))) == CELLS


WRITERS = {
    "rows.parquet": lambda frame, path: frame.write_parquet(path, row_group_size=37),
    "ROWS.PARQUET": lambda frame, path: pq.write_table(frame.to_arrow(), path, use_dictionary=False),
    "delta.parquet": lambda frame, path: pq.write_table(
        frame.to_arrow(), path, use_dictionary=False, column_encoding={"y": "DELTA_BYTE_ARRAY"}
    ),
    "enum.parquet": lambda frame, path: frame.cast({"y": pl.Enum(["dog", "cat", "x", "bee", "ant"])}).write_parquet(
        path
    ),
    "part-0000": pl.DataFrame.write_parquet,
    "a[1].csv": pl.DataFrame.write_csv,
    "rows.tsv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv(separator="\t").encode())),
    "rows.ndjson": pl.DataFrame.write_ndjson,
    "rows.jsonl.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_ndjson().encode())),
    "rows.csv.zst": lambda frame, path: path.write_bytes(pa.compress(frame.write_csv().encode(), "zstd")),
    "rows.json.zst": lambda frame, path: path.write_bytes(pa.compress(frame.write_ndjson().encode(), "zstd")),
    "rows.arrow": lambda frame, path: frame.write_ipc(path, compression="zstd"),
    "rows.arrows": lambda frame, path: frame.cast({"y": pl.Categorical}).write_ipc_stream(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(name, tmp_path, engine):
    WRITERS[name](frame := messy(), path := tmp_path / name)
    options = {"by": ["fold", "region"], "sample_weight": "w", "missing": "wrong", "output": "polars"}
    expected = ct.classification_report(frame, "y", "yhat", **options)
    same_table(ct.classification_report(str(path), "y", "yhat", engine=engine, **options), expected)
    close(ct.roc_auc_score(path, "flag", "score"), ct.roc_auc_score(frame, "flag", "score"))


@pytest.mark.parametrize("name", ["rows.parquet", "rows.arrow", "rows.ndjson"])
def test_truncated_files(name, tmp_path):
    WRITERS[name](messy(), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(ct.CrosstallyError, match=f"Cannot read .*{name}.*truncated"):
        cells(path)


@pytest.mark.parametrize("back", [9, 10])
def test_a_parquet_code_outside_its_dictionary(back, tmp_path):
    labels, path = list("abc") * 400, tmp_path / "rows.parquet"
    pq.write_table(pa.table({"y": labels, "yhat": labels}), path, compression="none")
    content, chunk = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0).column(1)
    content[chunk.dictionary_page_offset + chunk.total_compressed_size - back] |= 3
    path.write_bytes(content)
    with pytest.raises(ct.CrosstallyError, match="damaged"):
        cells(path)


def test_parquet_text_that_is_not_utf_8(tmp_path):
    table = pa.table({"y": pa.array([b"caf\xe9"] * 99).view(pa.string()), "yhat": ["a"] * 99})
    pq.write_table(table, path := tmp_path / "rows.parquet")
    with pytest.raises(ct.CrosstallyError, match=r"Cannot read.*UTF"):
        cells(path)


@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize(
    "key",
    [
        pa.array([bytes(16)], pa.uuid()),
        pytest.param(
            pa.array(["{}"], pa.json_()), marks=pytest.mark.skipif(pa.__version__ < "21", reason="it is text")
        ),
        pa.array([datetime.datetime(9999, 12, 31)]),
        pa.array([datetime.date(2026, 1, 2)], pa.date64()),
        pa.array([1], pa.decimal256(20, 0)),
        pa.array([1], pa.uint8()),
        pa.array([datetime.date(2026, 1, 2)]),
        pa.array(["a"]).dictionary_encode(),
    ],
    ids=lambda key: str(key.type),
)
def test_a_parquet_key_is_the_same_in_one_file_and_in_many(key, store_schema, tmp_path):
    for number in range(40):
        table = pa.table({"y": ["a"], "yhat": ["a"], "k": key})
        pq.write_table(
            table, tmp_path / f"{number}.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema
        )
    one, many = (ct.tally(source, "y", "yhat", by="k") for source in (tmp_path / "0.parquet", tmp_path))
    assert one.to_polars().schema == many.to_polars().schema
    assert ct.Tally.merge([one] * 40) == many
    assert ct.accuracy_score(tmp_path, "k", "k") == 1


def test_parquet_with_integers_that_only_polars_has(tmp_path):
    pl.DataFrame({"y": [1], "yhat": [1], "id": [2**100]}).write_parquet(path := tmp_path / "rows.parquet")
    assert cells(path) == [(1, 1, 1)]


@pytest.fixture(params=["small", "large"])
def json_size(request, monkeypatch):
    """Large files have a parser of their own."""
    if request.param == "large":
        monkeypatch.setattr("crosstally.sources.files.ndjson.LARGE_BYTES", 0)


@pytest.mark.usefixtures("json_size")
def test_json_as_it_comes(saved):
    lines = '{"y": "é\\n", "Y": 5, "yhat": "\\u00e9\\n"}\r\n\n{"yhat": "b", "x": {"y": [1]}}\n{"y": "b", "yhat": "b"}'
    for name, content in (
        ("k=1/a.json", lines),
        ("k=1/b[1].json", lines),
        ("k=1/bom.json", "\ufeff" + lines),
        ("k=1/blank.json", "\n" * 2000 + lines),
        ("k=1/c.json.gz", gzip.compress(lines.encode())),
    ):
        assert cells(saved(content, name), by="k", missing="drop") == [(1, "b", "b", 1), (1, "é", "é", 1)]
    assert cells(saved('{"y": 9007199254740993, "yhat": 9007199254740992}', "d.json")) == [(2**53 + 1, 2**53, 1)]
    with pytest.raises(ct.CrosstallyError, match="truncated"):
        cells(saved('{"y": 1, "yhat": 1}\n' * 2000 + '{"y": 1, "yh', "e.json"))


@pytest.mark.usefixtures("json_size")
def test_json_types_are_not_guessed_from_the_first_lines(saved):
    head = '{"y": 1, "yhat": null}\n' * 2000
    assert cells(saved(head + '{"yhat": true, "y": 1.0}\n', "a.jsonl"), missing="drop") == [(1, 1, 1)]
    assert cells(saved('{"y": "1", "yhat": "NA"}\n', "b.jsonl")) == [("1", "NA", 1)]
    with pytest.raises(ct.CrosstallyError, match="look like scores"):
        cells(saved(head + '{"y": 0.5, "yhat": 1}\n', "c.jsonl"), missing="drop")


@pytest.mark.parametrize("copies", [1, 40])
def test_parts_whose_schemas_differ(copies, tmp_path):
    parts = [{"y": pa.array([1], pa.int8()), "yhat": [True]}, {"x": [0], "yhat": [300.0], "y": [300]}]
    for number, part in enumerate(parts * copies):
        pq.write_table(pa.table(part), tmp_path / f"{number}.parquet")
    assert cells(tmp_path) == cells(f"{tmp_path}/*.parquet") == [(1, 1, copies), (300, 300, copies)]
    pq.write_table(pa.table({"y": ["1"], "yhat": ["1"]}), tmp_path / "text.parquet")
    with pytest.raises(ct.CrosstallyError, match="holds text"):
        cells(tmp_path)


@pytest.mark.parametrize("copies", [1, 40])
def test_hive_partitions(copies, tmp_path, saved):
    for key in ("07", "7", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"):
        (folder := tmp_path / "day=2026-01-02" / f"k={key}").mkdir(parents=True)
        for copy in range(copies):
            pl.DataFrame({"y": [1], "yhat": [1]}).write_parquet(folder / f"{copy}.parquet")
    for name in ("_SUCCESS", ".part.crc", "README.md", "_temporary/0.parquet"):
        saved("not rows", name)
    day = datetime.date(2026, 1, 2)
    for source in (tmp_path, f"{tmp_path}/**"):
        assert cells(source, by=["day", "k"]) == [(day, key, 1, 1, copies) for key in ("07", "7", "a/b", None)]


def test_a_folder_never_skips_what_might_be_rows(tmp_path, saved):
    saved(CLEAN)
    pl.DataFrame({"y": [0], "yhat": [0]}).write_parquet(tmp_path / "000_0")
    saved(CLEAN, "_2.csv")
    assert cells(tmp_path)[0] == (0, 0, 3)
    saved(CLEAN, "_old/rows.md")
    assert cells(f"{tmp_path}/_old/*.md") == CELLS


@pytest.mark.parametrize("pattern", ["", "/*", "/**"])
def test_an_underscore_hides_markers_but_not_rows(pattern, tmp_path, saved):
    frame = pl.DataFrame({"y": [1], "yhat": [1]})
    names = {
        frame.write_ipc: ["_a.arrow", "_b.FEATHER", "_c.ipc"],
        frame.write_ipc_stream: ["_d.arrows"],
        frame.write_ndjson: ["_e.json", "_f.jsonl"],
        frame.write_parquet: ["_g.pq", "_h.parquet"],
        frame.write_csv: ["_i.csv", "_j.txt", "_metadata.csv"],
    }
    for write, files in names.items():
        for name in files:
            write(tmp_path / name)
    markers = ["_SUCCESS", "_metadata", "_common_metadata", "_committed_12", "_started_12", "_SUCCESS.json"]
    for name in (*markers, "_manifest.json", "_temporary/0/a.csv", "_k.csv.tmp"):
        saved(CLEAN, name)
    assert cells(f"{tmp_path}{pattern}") == [(1, 1, 11)]


def refused_by_every_way_in(data, tmp_path, kind):
    """`data` holds partition folders."""
    part = next(data.glob("*/*.parquet"))
    (link := tmp_path / "link.parquet").symlink_to(part)
    (shortcut := tmp_path / "shortcut").symlink_to(part.parent)
    for source in (
        tmp_path,
        [data, data],
        f"{data}/**/*.parquet",
        f"{data}/*/*",
        part.parent,
        part,
        [part],
        link,
        shortcut,
    ):
        with pytest.raises(ct.CrosstallyError, match=f"{kind}.*include deleted rows"):
            cells(source)


PARTITIONED = pa.table({"y": [1, 0, 1], "yhat": [1, 1, 0], "day": ["a", "a", "b"]})


def test_a_delta_table_with_deleted_rows(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(root := tmp_path / "table", PARTITIONED, partition_by="day")
    deltalake.DeltaTable(root).delete("y = 0")
    refused_by_every_way_in(root, tmp_path, "Delta")
    assert cells(root) == [(1, 0, 1), (1, 1, 1)]  # as the message advises


def test_an_iceberg_table_with_deleted_rows(tmp_path):
    catalogs = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = catalogs.SqlCatalog("lake", uri="sqlite://", warehouse=tmp_path.as_uri())
    catalog.create_namespace("space")
    table = catalog.create_table("space.rows", PARTITIONED.schema)
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(PARTITIONED)
    table.delete("y = 0")
    refused_by_every_way_in(next(tmp_path.glob("*/rows/data")), tmp_path, "Iceberg")


def test_a_hudi_table_and_folders_that_only_look_versioned(tmp_path, saved, monkeypatch):
    path = saved(CLEAN, "table/day=a/rows.csv")
    pl.read_csv(path).write_parquet(part := path.with_suffix(".parquet"))
    saved("{}", "table/metadata/columns.json")
    assert cells(part) == CELLS
    saved("hoodie.table.name=rows", "table/.hoodie/hoodie.properties")
    refused_by_every_way_in(tmp_path / "table", tmp_path, "Hudi")
    assert cells(path) == CELLS  # no such table keeps its rows in text
    monkeypatch.chdir(part.parent)
    with pytest.raises(ct.CrosstallyError, match="Hudi"):
        cells(part.name)


def test_a_versioned_table_whose_parts_are_links_to_a_cache(tmp_path, saved):
    pq.write_table(PARTITIONED, blob := tmp_path / "blob")
    saved("{}", "table/_delta_log/0.json")
    (tmp_path / "table" / "part.parquet").symlink_to(blob)
    with pytest.raises(ct.CrosstallyError, match="Delta"):
        cells(tmp_path / "table" / "part.parquet")


def test_a_file_reached_twice_counts_once(tmp_path, saved):
    path = saved(CLEAN, "day=2/a.csv")
    (tmp_path / "day=2" / "soft.csv").symlink_to(path)
    (tmp_path / "day=2" / "up").symlink_to(tmp_path)
    (tmp_path / "day=2" / "up again").symlink_to(tmp_path)
    (tmp_path / "day=1").symlink_to(path.parent)
    (tmp_path / "a.csv").hardlink_to(path)
    for source in (tmp_path, [path, path], [f"{tmp_path}/*/a*", f"{tmp_path}/*/*.csv"], [tmp_path / "a.csv", path]):
        assert cells(source, by="day") == [(2, *cell) for cell in CELLS]
    assert cells([path, saved(CLEAN, "copy.csv")]) == [(y, yhat, 2 * rows) for y, yhat, rows in CELLS]


def test_one_file_in_two_partitions_is_ambiguous(tmp_path, saved):
    (tmp_path / "day=2").mkdir()
    (tmp_path / "day=2" / "a.csv").hardlink_to(saved(CLEAN, "day=1/a.csv"))
    with pytest.raises(ct.CrosstallyError, match=r"day=1.*day=2.*one file in two partitions"):
        cells(tmp_path)


def test_a_link_to_nothing(tmp_path, saved):
    saved(CLEAN)
    (tmp_path / "gone.csv").symlink_to(tmp_path / "nowhere")
    with pytest.raises(ct.CrosstallyError, match=r"Cannot read.*gone\.csv"):
        cells(tmp_path)


@pytest.fixture
def in_small_parts(monkeypatch):
    monkeypatch.setattr("crosstally.util.parallel._MAX_WORKERS", 1)
    monkeypatch.setattr("crosstally.sources.streams.BATCH_ROWS", 100)
    monkeypatch.setattr(csv_text, "BLOCK_BYTES", 500)
    monkeypatch.setattr(ndjson, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(row_groups, "_PIECE_ROWS", 100)


IN_PARTS = {
    "rows.parquet": lambda table, path: pq.write_table(table, path, row_group_size=100),
    "rows.csv": lambda table, path: pl.DataFrame(table).write_csv(path),
    "rows.ndjson": lambda table, path: pl.DataFrame(table).write_ndjson(path),
    "rows.arrow": lambda table, path: pl.DataFrame(table).write_ipc(path, record_batch_size=100),
    "rows.arrows": lambda table, path: pl.DataFrame(table).write_ipc_stream(path),
}


def version(label, rows=2000):
    return pa.table({"y": [label] * rows, "yhat": [label] * rows})


def cells_despite(change, source):
    """`change` is called once the first batch has been counted."""
    pending = [change]
    token = progress.listener.set(lambda rows: pending and pending.pop()())
    try:
        return cells(source)
    finally:
        progress.listener.reset(token)
        assert not pending


@pytest.mark.usefixtures("in_small_parts")
@pytest.mark.parametrize("name", IN_PARTS)
@NEEDS_FILENO
def test_a_file_renamed_over_during_a_read_gives_the_old_version(name, tmp_path):
    IN_PARTS[name](version("a"), path := tmp_path / name)
    IN_PARTS[name](version("b"), newer := tmp_path / "newer")
    assert cells_despite(lambda: newer.replace(path), path) == [("a", "a", 2000)]


@pytest.mark.usefixtures("in_small_parts")
@pytest.mark.parametrize("rows", [10, 2000, 3000])
@pytest.mark.parametrize("name", IN_PARTS)
def test_a_file_overwritten_during_a_read_is_refused(name, rows, tmp_path):
    IN_PARTS[name](version("a"), path := tmp_path / name)
    IN_PARTS[name](version("b", rows), newer := tmp_path / "newer")
    os.utime(path, (0, 0))  # or both writes might fall in one tick of the clock
    with pytest.raises(ct.CrosstallyError, match=f"{name}' changed while it was being read"):
        cells_despite(lambda: path.write_bytes(newer.read_bytes()), path)


@NEEDS_FILENO
def test_a_file_replaced_before_a_library_opens_it_by_path(tmp_path, monkeypatch):
    def replacing(module, function, path, write):
        original = getattr(module, function)

        def replaced_first(*arguments):
            write(version("b"), tmp_path / "newer")
            (tmp_path / "newer").replace(path)
            return original(*arguments)

        write(version("a"), path)
        monkeypatch.setattr(module, function, replaced_first)
        return path

    monkeypatch.setattr(ndjson, "LARGE_BYTES", 0)
    assert cells(replacing(ndjson, "_counted_by_duckdb", tmp_path / "a.json", IN_PARTS["rows.ndjson"])) == [
        ("a", "a", 2000)
    ]
    monkeypatch.setattr(parquet, "_suits_arrow", lambda *_: False)
    with pytest.raises(ct.CrosstallyError, match="changed while"):
        cells(replacing(parquet, "_PolarsScan", tmp_path / "a.parquet", pq.write_table))


@pytest.mark.parametrize("others", [0, 40])
@pytest.mark.parametrize("claimed", [0, 2, 10])
@pytest.mark.parametrize("label", [1, "a", datetime.date(2026, 1, 2), 2**100], ids=repr)
def test_a_parquet_footer_that_miscounts_loses_no_rows(label, claimed, others, tmp_path):
    for number in range(others + 1):
        pl.DataFrame({"y": [label] * 5, "yhat": [label] * 5}).write_parquet(tmp_path / f"{number:02}.parquet")
    content = (path := tmp_path / f"{others // 2:02}.parquet").read_bytes()
    # In Thrift, the count as a zigzag integer, and then the list of one row group.
    head, found, tail = content.rpartition(b"\x16\x0a\x19\x1c")
    assert found
    path.write_bytes(head + bytes([0x16, 2 * claimed, 0x19, 0x1C]) + tail)
    if others and claimed:
        assert ct.accuracy_score(tmp_path, "y", "yhat", False) == 5 * (others + 1)
    else:
        with pytest.raises(ct.CrosstallyError, match=f"{path.name}.*rows that its footer counts"):
            cells(tmp_path)


@pytest.mark.parametrize("copies", [1, 40])
def test_parquet_files_with_no_rows_among_others(copies, tmp_path):
    for number in range(3 * copies):
        pq.write_table(version("a", 5).slice(0, number % 3 * 5), tmp_path / f"{number}.parquet")
    assert cells(tmp_path) == [("a", "a", 10 * copies)]
    with pytest.raises(ct.NoRowsError):
        ct.accuracy_score(tmp_path / "0.parquet", "y", "yhat")


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize("kind", ["parquet", "arrow"])
@pytest.mark.parametrize("zone", ["+05:30", "-03:30", "+00:00", "-12:00", "+14:00"])
def test_a_zone_that_is_an_offset(zone, kind, copies, tmp_path, capfd):
    times = pa.array([0, 0, 1], pa.timestamp("ms", zone))
    table = pa.table({"y": [1, 0, 1], "yhat": [1, 0, 0], "day": [datetime.date(2026, 1, 2)] * 3, "at": times})
    for number in range(copies):
        if kind == "parquet":
            pq.write_table(table, tmp_path / f"{number}.parquet")
        else:
            with pa.ipc.new_file(tmp_path / f"{number}.arrow", table.schema) as writer:
                writer.write_table(table)
    assert [row[1:] for row in cells(tmp_path, by="day")] == [(0, 0, copies), (1, 0, copies), (1, 1, copies)]
    instants = [row[0].timestamp() for row in cells(tmp_path, by="at")]
    assert instants == [0, 0, 0.001]
    assert capfd.readouterr().err == ""


@pytest.fixture
def results_of(monkeypatch):
    """Record what a function returns, to prove which path a read took."""

    def spy(owner, name):
        original, results = getattr(owner, name), []

        def recording(*arguments):
            results.append(result := original(*arguments))
            return result

        monkeypatch.setattr(owner, name, recording)
        return results

    return spy


@pytest.mark.parametrize("seed", range(3))
def test_duckdb_counts_json_as_polars_does(seed, tmp_path, monkeypatch, results_of):
    messy(seed=seed).write_ndjson(path := tmp_path / "rows.ndjson")
    counted = results_of(ndjson, "_counted_by_duckdb")
    monkeypatch.setattr(ndjson, "_BLOCK_BYTES", 999)
    plain = ct.tally(path, "y", "yhat", by=["fold", "flag", "y"])
    monkeypatch.setattr(ndjson, "LARGE_BYTES", 0)
    assert ct.tally(path, "y", "yhat", by=["fold", "flag", "y"]) == plain
    ct.tally(path, "y", "yhat", sample_weight="w")
    assert [result is not None for result in counted] == [False, True, False]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("columns", "by_arrow"), [(("y", "yhat"), True), (("flag", "fold"), False)])
def test_the_two_parquet_readers_agree(columns, by_arrow, seed, tmp_path, monkeypatch, results_of):
    (frame := messy(seed=seed)).write_parquet(path := tmp_path / "rows.parquet", row_group_size=99)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 10)
    scans = results_of(parquet, "_PolarsScan")
    chosen = ct.tally(path, *columns)
    assert len(scans) == (not by_arrow)
    monkeypatch.setattr(parquet, "_suits_arrow", lambda *_: not by_arrow)
    assert ct.tally(path, *columns) == chosen == ct.tally(frame, *columns)
    assert len(scans) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_run_of_small_parquet_files_equals_reading_each(seed, tmp_path, monkeypatch, results_of):
    for number, part in enumerate(messy(seed=seed).head(320).iter_slices(8)):
        (folder := tmp_path / f"day={number % 3}").mkdir(exist_ok=True)
        part.write_parquet(folder / f"{number}.parquet")
    runs, alone = results_of(parquet._PolarsScan, "batch"), results_of(row_groups, "read")
    together = ct.tally(tmp_path, "y", "yhat", by=["day", "fold"], sample_weight="w")
    assert (len(runs), len(alone)) == (1, 0)
    monkeypatch.setattr(parquet, "MOST_ROWS", 100)  # so the run proves too large
    same_table(ct.tally(tmp_path, "y", "yhat", by=["day", "fold"], sample_weight="w").to_polars(), together.to_polars())
    assert (len(runs), len(alone)) == (1, 40)


def test_a_saved_tally_is_refused_within_a_run_of_parquet_files(tmp_path):
    for number in range(40):
        pl.DataFrame({"actual": ["a"], "predicted": ["a"]}).write_parquet(tmp_path / f"{number}.parquet")
    ct.tally(["a"], ["a"]).save(tmp_path / "total.parquet")
    with pytest.raises(ct.CrosstallyError, match="is a saved tally"):
        ct.accuracy_score(tmp_path, "actual", "predicted")


@pytest.mark.parametrize("seed", range(3))
def test_row_groups_counted_alone_equal_their_rows(seed, tmp_path, monkeypatch, results_of):
    messy(seed=seed).drop_nulls().write_parquet(path := tmp_path / "rows.parquet", row_group_size=100)
    monkeypatch.setattr(row_groups, "_ROWS_A_CELL", 1)
    pieces = results_of(row_groups, "_counted")
    plain = ct.tally(path, "y", "yhat", engine="polars")
    assert not pieces
    assert ct.tally(path, "y", "yhat") == plain
    assert "counts" in pieces[0].schema.names


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("labels", ["01", "0123456789", "ab~Z", ["a", "é"], ["ab", ""]], ids=str)
def test_one_byte_csv_labels_are_their_own_codes(labels, seed, saved, monkeypatch, results_of):
    draw = random.Random(seed)
    path = saved("id,y,yhat\n" + "".join(f"1,{draw.choice(labels)},{draw.choice(labels)}\n" for _ in range(1500)))
    columns = results_of(delimited, "_column")
    coded = ct.tally(path, "y", "yhat")
    assert [column.dictionary is delimited._ASCII for column in columns] == [isinstance(labels, str)] * 2
    monkeypatch.setattr(delimited, "FEW_ROWS", 1500)
    assert ct.tally(path, "y", "yhat") == coded
    assert columns[-1].dictionary is None


@pytest.mark.parametrize("name", [name for name in WRITERS if name.lower().endswith("parquet")])
def test_row_groups_too_large_to_decode_whole(name, tmp_path, monkeypatch):
    monkeypatch.setattr("crosstally.sources.files.parquet.MOST_ROWS", 10)
    WRITERS[name](messy(), path := tmp_path / name)
    assert ct.tally(path, "y", "yhat", by="fold") == ct.tally(messy(), "y", "yhat", by="fold")


@pytest.mark.parametrize("by", [None, "region", "fold"])
@pytest.mark.parametrize("name", [name for name in WRITERS if name.lower().endswith("parquet")])
def test_row_groups_in_pieces(name, by, tmp_path, monkeypatch):
    monkeypatch.setattr("crosstally.sources.files.row_groups._PIECE_ROWS", 100)
    monkeypatch.setattr("crosstally.sources.files.row_groups._ROWS_A_CELL", 1)
    frame = pl.concat([messy().drop_nulls(), messy()])  # only pieces with no nulls are counted by themselves
    (folder := tmp_path / "day=7").mkdir()
    WRITERS[name](frame, folder / name)
    keys = ["day", *filter(None, [by])]
    assert ct.tally(folder, "y", "yhat", by=keys) == ct.tally(frame.with_columns(day=7), "y", "yhat", by=keys)


def test_many_batches_of_parquet_numbers(tmp_path):
    frame = pl.concat([messy(seed=seed).select("flag", "fold") for seed in range(4)] * 1500).sort("fold")
    frame.write_parquet(path := tmp_path / "rows.parquet", row_group_size=300_000)
    assert ct.tally(path, "flag", "fold") == ct.tally(frame, "flag", "fold", engine="polars")


NOTES = ["a", "", '"b, c"', '"two\nlines"', '"\n"', '"say ""hi"""', '"9,9,9\n9,9,9"', '""', "x" * 90]
IRREGULAR_NOTES = ['5" disk', '"spaced" ']


@pytest.mark.parametrize("seed", range(40))
def test_csv_cut_into_blocks_anywhere(seed, saved, monkeypatch):
    draw = random.Random(seed)
    for name in ("BLOCK_BYTES", "_SMALLEST_BLOCK"):
        monkeypatch.setattr(f"crosstally.sources.files.csv_text.{name}", 7 + seed * 5)
    monkeypatch.setattr("crosstally.sources.files.delimited.FEW_ROWS", seed % 2 * 1000)
    labels = draw.choice([["a", "b"], ["a", "bee", "c\nd", None]])
    rows = [(draw.choice(labels), draw.choice(labels)) for _ in range(150)]
    notes = draw.choices(NOTES, k=100) + draw.choices(NOTES + IRREGULAR_NOTES * (seed % 3), k=50)
    quoted = [[f'"{label}"' if label else "" for label in row] for row in rows]
    lines = [f"{n},{y},{notes[n]},{p}" for n, (y, p) in enumerate(quoted)]
    lines.insert(draw.randrange(150), draw.choice(["", ",,,", " "]))
    end = draw.choice(["\n", "\r\n", "\r"])
    path = saved(end.join(["id,y,note,yhat", *lines]) + end * draw.randrange(2))
    assert ct.tally(path, "y", "yhat") == ct.tally(*zip(*rows, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_csv_cut_at_line_ends_equals_the_strict_reading(seed, saved, monkeypatch, results_of):
    draw = random.Random(seed)
    path = saved("y,note,yhat\n" + "".join(f"{n % 3},{draw.choice(NOTES)},{draw.randrange(3)}\n" for n in range(500)))
    monkeypatch.setattr(csv_text, "BLOCK_BYTES", 300)
    strict, parts = results_of(csv_text, "strict_blocks"), results_of(delimited, "_batch")
    cut = ct.tally(path, "y", "yhat")
    assert (len(strict), len(parts) > 20) == (0, True)
    monkeypatch.setattr(csv_text, "_regular_end", lambda *_, is_last: 0)
    assert ct.tally(path, "y", "yhat") == cut
    assert len(strict) == 1


def test_many_batches_of_parquet(tmp_path):
    frame = pl.concat([messy(seed=seed).select("y", "yhat") for seed in range(4)] * 3000).sort("y")
    frame.write_parquet(path := tmp_path / "rows.parquet", row_group_size=300_000)
    assert ct.tally(path, "y", "yhat") == ct.tally(frame, "y", "yhat", engine="polars")
