"""Versioned tables, datasets, and an S3 server on this machine."""

import json
import struct
import uuid
import zlib

import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from helpers import close, messy

import crosstally as ct
from crosstally.util.remote import Store

ROWS = pa.table({"y": [1, 0, 1, 0], "yhat": [1, 1, 0, 0], "day": ["a", "a", "b", "b"]})
ALL = [(0, 0, 1), (0, 1, 1), (1, 0, 1), (1, 1, 1)]
SECRET = "not-a-real-secret"


def cells(source, **options):
    return ct.confusion_counts(source, "y", "yhat", output="polars", **options).rows()


@pytest.fixture
def deltalake():
    return pytest.importorskip("deltalake")


def iceberg_table(warehouse, **properties):
    catalog = pytest.importorskip("pyiceberg.catalog.sql").SqlCatalog(
        "lake", uri="sqlite://", warehouse=warehouse, **properties
    )
    catalog.create_namespace("space")
    table = catalog.create_table("space.rows", ROWS.schema)
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(ROWS)
    return table


def test_delta_by_path_and_as_an_object(deltalake, tmp_path, run):
    deltalake.write_deltalake(root := tmp_path / "table", ROWS, partition_by="day")
    deltalake.DeltaTable(root).delete("y = 0")
    for source in (root, f"{root}/", deltalake.DeltaTable(root)):
        assert cells(source, by="day") == [("a", 1, 1, 1), ("b", 1, 0, 1)]
    assert cells(deltalake.DeltaTable(root, version=0)) == ALL
    assert run("matrix", root, "y", "yhat", "--format", "csv").stdout.count("\n") == 3
    for part in root.glob("day=b/*"):
        part.write_text("damaged")
    assert cells(root, where="day = 'a' AND yhat * 1.5 > 0") == [(1, 1, 1)]
    with pytest.raises(ct.CrosstallyError, match="Cannot read the table"):
        cells(root)
    with pytest.raises(
        (pl.exceptions.PanicException, pl.exceptions.PolarsError)
    ):  # and not the rows that came before it
        ct.tally(pl.scan_delta(str(root)), "y", "yhat")


def test_scores_and_nested_fields_in_delta(deltalake, tmp_path):
    deltalake.write_deltalake(tmp_path, messy().select("flag", "fold", r=pl.struct("score")).to_arrow())
    expected = ct.roc_auc_score(messy().filter(pl.col("fold") > 1), "flag", "score")
    close(ct.roc_auc_score(tmp_path, "flag", "r.score", where="fold > 1"), expected)


def commit(root, version, *actions):
    (root / "_delta_log").mkdir(exist_ok=True)
    (root / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("renamed", [False, True])
def test_delta_deletion_vectors(renamed, deltalake, tmp_path):
    """deltalake writes none, so this follows Delta's protocol by hand. Rows 1 and 2 are deleted."""
    stored = ROWS.drop_columns("day").rename_columns(["c0", "c1"] if renamed else ["y", "yhat"])
    pq.write_table(stored, part := tmp_path / "part.parquet")
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 2)
    (vector := tmp_path / "vector.bin").write_bytes(
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    mapping = [
        {"delta.columnMapping.id": n + 1, "delta.columnMapping.physicalName": f"c{n}"} if renamed else {}
        for n in (0, 1)
    ]
    fields = [
        {"name": name, "type": "long", "nullable": True, "metadata": m}
        for name, m in zip(("y", "yhat"), mapping, strict=True)
    ]
    features = ["deletionVectors", *["columnMapping"] * renamed]
    deleted = {
        "storageType": "p",
        "pathOrInlineDv": vector.as_uri(),
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": 2,
    }
    commit(
        tmp_path,
        0,
        {
            "protocol": {
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": features,
                "writerFeatures": features,
            }
        },
        {
            "metaData": {
                "id": str(uuid.UUID(int=1)),
                "format": {"provider": "parquet", "options": {}},
                "partitionColumns": [],
                "schemaString": json.dumps({"type": "struct", "fields": fields}),
                "configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"}
                if renamed
                else {},
            }
        },
        {
            "add": {
                "path": part.name,
                "size": part.stat().st_size,
                "partitionValues": {},
                "modificationTime": 0,
                "dataChange": True,
                "stats": '{"numRecords": 4}',
                "deletionVector": deleted,
            }
        },
    )
    assert cells(tmp_path) == [(0, 0, 1), (1, 1, 1)]
    assert cells(tmp_path, where="y = 0") == [(0, 0, 1)]


def test_iceberg_by_path_and_as_an_object(tmp_path):
    table = iceberg_table(tmp_path.as_uri())
    earlier = table.metadata_location.removeprefix("file://")
    table.delete("y = 0")
    root = next(tmp_path.glob("*/rows"))
    for source in (root, table):
        assert cells(source, by="day") == [("a", 1, 1, 1), ("b", 1, 0, 1)]
    assert cells(earlier) == ALL
    for part in root.glob("data/day=b/*"):
        part.write_text("damaged")
    assert cells(root, where="day = 'a'") == [(1, 1, 1)]
    last = max(root.glob("metadata/*.metadata.json"))
    last.with_stem(f"{last.name[:6]}rival.metadata").write_bytes(last.read_bytes())
    with pytest.raises(ct.CrosstallyError, match=r"which version is current.*load_table"):
        cells(root)


def test_iceberg_position_deletes(tmp_path):
    """pyiceberg only rewrites files, so the delete file and its manifest are made from its parts."""
    table = iceberg_table(tmp_path.as_uri())
    from pyiceberg import manifest

    snapshot, spec = table.current_snapshot(), table.spec()
    target = next(task.file for task in table.scan(row_filter="day = 'a'").plan_files())
    ids = {"file_path": (pa.string(), 2147483546), "pos": (pa.int64(), 2147483545)}
    schema = pa.schema(pa.field(name, kind, False, {"PARQUET:field_id": str(id)}) for name, (kind, id) in ids.items())
    pq.write_table(pa.table([[target.file_path], [1]], schema=schema), path := tmp_path / "deletes.parquet")
    deletes = manifest.DataFile.from_args(
        content=manifest.DataFileContent.POSITION_DELETES,
        file_path=path.as_uri(),
        file_format=manifest.FileFormat.PARQUET,
        partition=target.partition,
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )

    class DeleteWriter(manifest.ManifestWriterV2):
        _meta = property(lambda self: {**super()._meta, "content": "deletes"})

        def content(self):
            return manifest.ManifestContent.DELETES

    output, id = table.io.new_output((tmp_path / "deletes.avro").as_uri()), snapshot.snapshot_id
    with DeleteWriter(spec, table.schema(), output, id, "null") as writer:
        writer.add(
            manifest.ManifestEntry.from_args(
                status=manifest.ManifestEntryStatus.ADDED, snapshot_id=id, data_file=deletes
            )
        )
    manifests = [*snapshot.manifests(table.io), writer.to_manifest_file()]
    listed = (tmp_path / "list.avro").as_uri()
    with manifest.write_manifest_list(
        2, table.io.new_output(listed), id, None, snapshot.sequence_number, "null"
    ) as out:
        out.add_manifests(manifests)
    last = max(tmp_path.glob("*/rows/metadata/*.metadata.json"))
    last.write_text(last.read_text().replace(snapshot.manifest_list, listed))
    assert cells(last.parent.parent) == [(0, 0, 1), (1, 0, 1), (1, 1, 1)]


def test_a_pyarrow_dataset(tmp_path):
    frame = messy().with_columns(r=pl.struct("yhat"))
    pyarrow.dataset.write_dataset(
        frame.to_arrow(), tmp_path, format="parquet", partitioning=["fold"], partitioning_flavor="hive"
    )
    dataset = pyarrow.dataset.dataset(tmp_path, partitioning="hive")
    assert ct.tally(dataset, "y", "r.yhat", by="fold") == ct.tally(frame, "y", "yhat", by="fold")
    next(tmp_path.glob("fold=2/*")).write_text("damaged")
    expected = ct.tally(frame.filter(fold=10), "y", "yhat")
    assert ct.tally(dataset, "y", "yhat", where="fold > 2") == expected
    assert ct.tally(dataset.filter(pyarrow.dataset.field("fold") == 10), "y", "yhat", where="fold > 0") == expected


def test_a_hugging_face_dataset(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    whole = datasets.Dataset.from_dict(messy().with_columns(r=pl.struct("yhat")).to_dict(as_series=False))
    for dataset in (whole, whole.shuffle(0).select([5, 5, 7, 300]), whole.filter(lambda row: row["fold"] == 2)):
        expected = ct.tally(list(dataset["y"]), list(dataset["yhat"]))
        assert ct.tally(dataset.with_format("numpy"), "y", "r.yhat") == expected
    assert ct.tally(whole.select([]), "y", "yhat").rows == 0
    with pytest.raises(ct.CrosstallyError, match="has a transform"):
        cells(whole.with_transform(lambda rows: rows))
    with pytest.raises(ct.CrosstallyError, match=r"splits.*'test'"):
        cells(datasets.DatasetDict(test=whole))


def test_the_recipe_for_dask_works():
    table = pytest.importorskip("dask.dataframe").from_pandas(messy().with_row_index("n").to_pandas(), npartitions=4)
    table = table[table["n"] >= 150]  # so one partition is empty
    with pytest.raises(ct.CrosstallyError, match="sum") as refusal:
        cells(table)
    recipe = str(refusal.value).partition(": ")[2].removesuffix(".")
    assert eval(recipe, {"tally": ct.tally, "table": table}) == ct.tally(messy()[150:], "y", "yhat")


@pytest.fixture(scope="module")
def endpoint():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(endpoint, monkeypatch):
    """A new bucket's URL and the options that reach it. The usual variables reach it too."""
    options = {
        "aws_endpoint_url": endpoint,
        "aws_access_key_id": "dummy",
        "aws_secret_access_key": SECRET,
        "aws_region": "us-east-1",
    }
    for name, value in {**options, "aws_ec2_metadata_disabled": "true"}.items():
        monkeypatch.setenv(name.upper(), value)
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    keywords = Store("s3://any", options).settings_for("arrow")
    pa.fs.S3FileSystem(**keywords, allow_bucket_creation=True).create_dir(bucket := uuid.uuid4().hex)
    return f"s3://{bucket}", options


def put(s3, objects):
    for name, content in objects.items():
        Store(*s3).write(f"{s3[0]}/{name}", content.encode() if isinstance(content, str) else content)


def parquet(table):
    pq.write_table(table, sink := pa.BufferOutputStream(), row_group_size=2)
    return sink.getvalue()


def test_files_globs_and_folders_on_s3(s3, monkeypatch):
    url, options = s3
    put(
        s3,
        {
            "runs/k=1/a.parquet": parquet(ROWS),
            "runs/k=2/deep/b.csv": "y,yhat\n1,1\n",
            "runs/k=3/c": '[{"y": 0, "yhat": 0}]',
        },
    )
    put(
        s3,
        dict.fromkeys(
            ["runs/_SUCCESS", "runs/_temporary/0.csv", "runs/README.md", "runs/k=1/.a.crc", "runs2/x.csv"], "\0"
        ),
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")  # the options come first

    def rows(source, **more):
        return ct.tally(source, "y", "yhat", storage_options=options, **more).rows

    expected = {"/": 6, "/*": 6, "/**": 6, "/k=1/a.parquet": 4, "/*/*.parquet": 4, "/**/*.csv": 1, "/k=[23]": 2}
    assert {name: rows(f"{url}/runs{name}") for name in expected} == expected
    assert rows([f"{url}/runs", f"{url}/runs/k=1"], by="k") == 6
    put(s3, {"runs/k=4/damaged.parquet": "\0"})
    assert rows(f"{url}/runs", where="k < 2 AND day = 'b'") == 2
    with pytest.raises(ct.CrosstallyError, match=f"Cannot read '{url}/runs/k=4/damaged.parquet'"):
        rows(f"{url}/runs")
    with pytest.raises(FileNotFoundError):
        rows(f"{url}/run")


def test_an_object_replaced_during_a_read_is_refused(s3):
    from crosstally.util import progress

    put(s3, {"a.csv": "y,yhat\n1,1\n"})
    token = progress.listener.set(lambda rows: put(s3, {"a.csv": "y,yhat\n1,1\n0,0\n"}))
    try:
        with pytest.raises(ct.CrosstallyError, match="changed while"):
            cells(f"{s3[0]}/a.csv")
    finally:
        progress.listener.reset(token)


def test_versioned_tables_on_s3(s3, deltalake):
    url, options = s3
    settings = Store(*s3).settings
    deltalake.write_deltalake(f"{url}/lake/delta", ROWS, partition_by="day", storage_options=settings)
    deltalake.DeltaTable(f"{url}/lake/delta", storage_options=settings).delete("y = 0")
    iceberg = iceberg_table(f"{url}/ice", **Store(*s3).settings_for("iceberg"))
    iceberg.delete("y = 0")
    for root in (f"{url}/lake/delta", iceberg.location()):
        assert cells(root, storage_options=options) == cells(root) == [(1, 0, 1), (1, 1, 1)]
    for source in ("lake", "lake/delta/day=a", "lake/*/*/*.parquet", "ice"):
        with pytest.raises(ct.CrosstallyError, match="include deleted rows"):
            cells(f"{url}/{source}")


def test_tallies_and_outputs_on_s3(s3, run):
    url, options = s3
    put(s3, {"rows.parquet": parquet(ROWS)})
    ct.tally([1], [1]).save(f"{url}/days/1.tally", storage_options=options)
    run("tally", f"{url}/rows.parquet", "y", "yhat", "-o", f"{url}/days/2.tally")
    run("merge", f"{url}/days/*.tally", "-o", total := f"{url}/total.tally")
    assert "Skipped" in run("merge", total, f"{url}/days/2.tally", "-o", total).stderr
    assert ct.Tally.load(total, storage_options=options).rows == 5
    assert ct.accuracy_score(f"{url}/days", storage_options=options) == 3 / 5
    run("matrix", total, "-o", f"{url}/matrix.csv")
    assert ct.accuracy_score(f"{url}/matrix.csv", "actual", "predicted", counts="count") == 3 / 5
    refused = run("tally", f"{url}/*.parquet", "y", "yhat", "-o", f"{url}/rows.parquet", status=2)
    assert "one of the inputs" in refused.stderr
    for name, message in {
        "rows.parquet": "not a saved tally",
        "matrix.csv": "not a saved tally",
        "x": "no file",
    }.items():
        with pytest.raises(ct.CrosstallyError, match=message):
            ct.Tally.load(f"{url}/{name}")
    with pytest.raises(ct.CrosstallyError, match="Cannot write"):
        ct.tally([1], [1]).save(f"{url}-absent/a.tally")
    for source in (ROWS, ct.tally([1], [1])):
        with pytest.raises(ct.CrosstallyError, match="storage_options would do nothing"):
            ct.accuracy_score(source, *["y", "yhat"] * (source is ROWS), storage_options=options)


def test_no_access_is_one_error_with_no_secret(s3, monkeypatch):
    url, options = s3
    put(s3, {"a.csv": "y,yhat\n1,1\n"})
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)  # from now on it checks keys
    for source in ("a.csv", "folder", "*.csv"):
        with pytest.raises(ct.CrosstallyError, match=r"Cannot read .*credentials") as refusal:
            cells(f"{url}/{source}", storage_options=options)
        assert SECRET not in str(refusal.value)
    for source, given in ((url.replace("//", f"//dummy:{SECRET}@"), options), (url, options | {"secret": SECRET})):
        with pytest.raises(ct.CrosstallyError, match=r"storage.option") as refusal:
            cells(source, storage_options=given)
        assert SECRET not in str(refusal.value)


def test_a_versioned_table_is_never_paired_by_position(tmp_path):
    pytest.importorskip("deltalake").write_deltalake(tmp_path, ROWS)
    with pytest.raises(ct.CrosstallyError, match="no order"):
        ct.accuracy_score(ct.join(tmp_path, ROWS), "y", "yhat")
