"""The slice search: what it lists, that its text selects its rows, and that every source agrees."""

import datetime
import json

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from conftest import ROOT
from helpers import close, same_table, spied
from scipy import stats

import crosstally as ct
from crosstally.engines import profiles, slices
from crosstally.sqlgen import slices as queries

PAYMENTS = ROOT / "examples" / "payments.csv"
ODD_NAME, ODD_VALUE = 'it\'s "a.b" 5%', "O'Neil \\ 100% ${x} -- é"


def scored(columns, chance, random):
    """Predictions that are wrong with this chance."""
    frame = pl.DataFrame(columns)
    chance = frame.select(chance).to_series().to_numpy() if isinstance(chance, pl.Expr) else chance
    y = random.integers(2, size=frame.height)
    return frame.with_columns(y=y, p=y ^ (random.random(frame.height) < chance))


def features(random, rows=4000):
    age = random.integers(18, 81, rows)
    return {
        "age": age,
        "born": 2026 - age - random.integers(2, size=rows),
        "device": random.choice(["phone", "laptop", "tablet"], rows),
        "shop": random.choice(list("abcdefghijkl"), rows),
        "amount": random.lognormal(3, 1, rows),
    }


def awkward(rows=6000):
    """A table with a weak slice in each column, and the rows of each."""
    random = np.random.default_rng(0)

    def drawn(values, dtype=None):
        return pl.Series(values, dtype=dtype)[random.integers(len(values), size=rows)]

    start = datetime.date(2026, 1, 1)
    columns = {
        ODD_NAME: drawn([ODD_VALUE, *"abcdefgh", None]),
        "select": drawn([*range(-20, 20), None]),
        "Ratio": drawn([*np.arange(1, 30) / 10, None, np.nan], pl.Float32),
        "flag": drawn([True] * 9 + [False, None]),
        "day": drawn([start + datetime.timedelta(days) for days in range(300)]),
        "gaps": drawn([0.0] * 8 + [2.5, None]),
    }
    weak = [
        pl.col(ODD_NAME) == ODD_VALUE,
        pl.col("select") == -7,
        pl.col("Ratio") < 0.45,
        ~pl.col("flag"),
        pl.col("day") >= datetime.date(2026, 10, 1),
        pl.col("gaps").is_null(),
    ]
    return scored(columns, pl.when(pl.any_horizontal(weak)).then(0.8).otherwise(0.02), random)


def check_texts(source, at_least=6, **options):
    found = ct.find_slices(source, "y", "p", output="polars", **options)
    assert found.height >= at_least
    for text, rows, value in found["slice", "rows", "value"].rows():
        selected = ct.tally(source, "y", "p", where=text)
        assert selected.rows == rows, text
        close(ct.accuracy_score(selected), value)
    return found


def test_the_figures():
    frame = pl.read_csv(PAYMENTS)
    first = ct.find_slices(frame, "y", "yhat", metric="class[fraud].fnr").row(0, named=True)
    inside = frame.filter(y="fraud").select(pl.sql_expr(first["slice"]).alias("in"), wrong=pl.col("yhat") == "ok")
    own, rest = (inside.filter(pl.col("in") == side)["wrong"] for side in (True, False))
    interval = stats.binomtest(own.sum(), len(own)).proportion_ci(method="wilson")
    expected = [own.mean(), *interval, rest.mean(), own.sum() - len(own) * rest.mean()]
    close([first[name] for name in ("value", "low", "high", "rest", "excess")], expected)
    assert first["rows"] == frame.filter(pl.sql_expr(first["slice"])).height


def test_the_p_value_allows_for_the_slices_tried():
    rows = {"g": list("aabbcc"), "y": [1] * 6, "p": [0, 1] * 3, "n": [30, 70, 10, 90, 10, 90]}
    found = ct.find_slices(pl.DataFrame(rows), "y", "p", counts="n")
    expected = stats.chi2_contingency([[29.5, 70.5], [20.5, 179.5]], correction=False, lambda_="log-likelihood")
    close(found["p_value"], [3 * expected.pvalue], 1e-9)


@pytest.mark.parametrize("chance", [0.003, 0.2])
def test_chance_alone_is_rarely_listed(chance):
    random = np.random.default_rng(1)
    alarms = [ct.find_slices(scored(features(random), chance, random), "y", "p").height > 0 for _ in range(60)]
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize(("rows", "runs", "milder"), [(4000, 20, 0.3), (300_000, 3, 0.1)])
def test_a_planted_pair_comes_first_and_its_kin_leave_room_for_a_second(rows, runs, milder):
    """`born` nearly copies `age`."""
    random, pair = np.random.default_rng(2), (pl.col("age") >= 60) & (pl.col("device") == "tablet")
    chance = pl.when(pair).then(0.6).when(shop="c").then(milder).otherwise(0.05)
    for _ in range(runs):
        frame = scored(features(random, rows), chance, random)
        first, second, *others = ct.find_slices(frame, "y", "p")["slice"]
        found, planted = frame.select(pl.sql_expr(first).alias("found"), pair)
        assert (found & planted).sum() > 0.8 * (found | planted).sum()
        assert second == "shop = 'c'"
        assert len(others) <= 1


@pytest.mark.parametrize("kind", ["frame", "pandas", "arrow", "lazy", "relation", "csv", "parquet", "ndjson", "ipc"])
def test_text_selects_its_rows_on_local_sources(kind, tmp_path):
    frame = awkward().fill_nan(None) if kind in ("relation", "ndjson") else awkward()
    sources = {"frame": lambda: frame, "pandas": frame.to_pandas, "arrow": frame.to_arrow, "lazy": frame.lazy}
    sources["relation"] = lambda: duckdb.from_arrow(frame.to_arrow())
    if kind not in sources:
        getattr(frame, f"write_{kind}")(tmp_path / f"t.{kind}")
    found = check_texts(sources[kind]() if kind in sources else tmp_path / f"t.{kind}")
    same_table(found.drop("slice"), ct.find_slices(frame, "y", "p").drop("slice"))


def test_text_selects_its_rows_in_a_database(warehouse):
    frame = awkward(3000).fill_nan(None).cast({"Ratio": pl.Float64})
    found = check_texts(warehouse.table(frame), 5)
    same_table(found.drop("slice"), ct.find_slices(frame, "y", "p").drop("slice"))


@pytest.mark.parametrize("form", ["naive", "zoned", "text", "csv", "zoned csv", "duckdb", "decimal", "enum", "days"])
def test_other_types(form, tmp_path):
    random = np.random.default_rng(3)
    hours = np.arange(3000)
    times = pl.Series(np.datetime64("2026-03-01", "us") + hours * np.timedelta64(7, "m"))
    zoned = times.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris")
    column = {
        "text": times.cast(pl.String),
        "decimal": pl.Series(hours / 4).cast(pl.Decimal(10, 2)),
        "enum": pl.Series(hours // 300).cast(pl.String).cast(pl.Enum(list("9876543210"))),
        "days": zoned.dt.truncate("3d"),
    }.get(form, times if form in ("naive", "csv") else zoned)
    source = frame = scored({"at": column}, np.where((hours > 900) & (hours < 1500), 0.5, 0.05), random)
    if "csv" in form:
        frame.write_csv(source := tmp_path / "t.csv")
    check_texts(duckdb.from_arrow(frame.to_arrow()) if form == "duckdb" else source, 1)


def test_a_value_that_the_sample_misses_is_found(monkeypatch, tmp_path):
    monkeypatch.setattr(profiles, "SAMPLE_ROWS", 20)
    monkeypatch.setattr(slices, "_CHUNK", 1000)
    shop = np.array(["a", "b"] * 5000 + ["late"] * 30)
    frame = scored({"shop": shop}, np.where(shop == "late", 0.9, 0.05), np.random.default_rng(4))
    for part, rows in enumerate(frame.iter_slices(500)):
        rows.write_parquet(tmp_path / f"{part}.parquet")
    for source in (frame, tmp_path):
        assert check_texts(source, 1)["slice", "rows"].rows() == [("shop = 'late'", 30)]


def test_duckdb_samples_its_numbers_and_counts_its_text(monkeypatch):
    monkeypatch.setattr(profiles, "SAMPLE_ROWS", 500)
    samples, place = spied(monkeypatch, queries, "sample"), np.arange(20_000)
    columns = {"x": place / 10, "shop": np.where(place < 30, "rare", "usual")}
    frame = scored(columns, np.where((place < 30) | (place >= 10_000), 0.95, 0.05), np.random.default_rng(6))
    found = check_texts(duckdb.from_arrow(frame.to_arrow()), 1)
    assert samples == [True]
    assert found["slice"][0] == '"x" >= 1000'
    early = ct.find_slices(duckdb.from_arrow(frame.to_arrow()), "y", "p", where="x < 1000", output="polars")
    assert early["slice", "rows"].rows() == [("\"shop\" = 'rare'", 30)]


def test_the_label_rules(warehouse):
    frame = pl.read_csv(PAYMENTS).select("device", "y", score=(pl.col("yhat") == "fraud") * 0.9, place="id")
    frame = frame.with_columns(y=pl.when(pl.col("place") >= 100).then("y"), n=pl.lit(2, pl.Int64))
    options = {"over": "device", "threshold": 0.5, "pos_label": "fraud", "counts": "n", "where": "place < 4000"}
    tablets = frame.filter(pl.col("place") < 4000, device="tablet")
    accuracy = ct.accuracy_score(tablets, "y", "score", threshold=0.5, pos_label="fraud", missing="drop")
    for source in (frame, warehouse.table(frame)):
        with pytest.raises(ct.CrosstallyError, match="in 200 rows"):
            ct.find_slices(source, "y", "score", **options)
        found = ct.find_slices(source, "y", "score", missing="drop", output="polars", **options)
        close(found["rows", "value"], [[2 * tablets.height, accuracy]])


def test_labels_of_a_text_file_and_of_its_tally(tmp_path):
    rows = ["a,1,1.0"] * 90 + ["a,0,NA"] * 2 + ["b,1,1"] * 50 + ["b,0,NA"] * 50
    (path := tmp_path / "t.csv").write_text("\n".join(["g,y,p", *rows]))
    for source in ([path, "y", "p"], [ct.tally(path, "y", "p", by="g")]):
        found = ct.find_slices(*source, missing="wrong", output="polars")
        assert found["slice", "rows", "value"].rows() == [("g = 'b'", 100, 0.5)]


def test_a_lazy_result_waits():
    found = ct.find_slices(pl.scan_csv(PAYMENTS), "y", "yhat", depth=1, notes=(notes := []).append)
    assert not notes
    assert "region IS NULL" in found.collect()["slice"]
    assert notes


def test_columns_that_are_left_out_are_named():
    frame = pl.read_csv(PAYMENTS).with_columns(
        comment=pl.format("no. {}", "id"), p_fraud=pl.col("id") / 5000, old="yhat", tags=pl.concat_list("id")
    )
    for source in (frame, frame.to_pandas(), duckdb.from_arrow(frame.to_arrow())):
        ct.find_slices(source, "y", "yhat", depth=1, notes=(notes := []).append)
        assert notes[1:] == [
            "Left out: 'tags' (not text, numbers or times).",
            "Left out: 'id' (ids).",
            "Left out: 'comment' (ids or free text).",
            "Left out: 'p_fraud' (scores, from 0 to 1).",
            "Left out: 'old' (the classes).",
        ]


def test_the_command(run):
    done = run("slices", PAYMENTS, "y", "yhat", "--format", "json")
    assert [row["slice"] for row in json.loads(done.stdout)] == ["device = 'tablet' AND age >= 60", "region IS NULL"]
    assert "Left out: 'id'" in done.stderr
    assert "No slice" in run("slices", PAYMENTS, "y", "yhat", "--over", "amount").stdout


WIDE = pl.DataFrame({f"c{n}": (np.arange(300) % 100).astype(str) for n in range(51)}).with_columns(y=1, p=1)


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        (WIDE, {}, "limit is 50"),
        (WIDE, {"over": WIDE.columns[:30]}, "limit is 3,000,000"),
        (WIDE, {"over": "c0", "sample_weight": "y"}, "no weights"),
        (WIDE, {"metric": "macro.f1"}, "proportion"),
        (WIDE, {"depth": 3}, "depth"),
        (WIDE, {"over": pl.col("c0")}, "plain columns"),
        (WIDE, {"over": ct.bins("y", [1])}, "plain columns"),
        (WIDE, {"over": ["c0", "c0"]}, "twice"),
        (WIDE.with_columns(p=0.3), {"over": "c0"}, "look like scores"),
        (WIDE, {"over": "c0", "metric": "class[7].recall"}, "names no class"),
        (WIDE.clear(), {"over": "c0"}, "no rows"),
        (WIDE["y", "p"], {}, "No column"),
        (pa.RecordBatchReader.from_stream(WIDE), {"over": "c0"}, "read once"),
    ],
)
def test_refusals(source, options, said):
    with pytest.raises(ct.CrosstallyError, match=said):
        ct.find_slices(source, "y", "p", **options)


@pytest.mark.parametrize("in_database", [False, True])
def test_joined_sources(in_database, opened):
    frame = pl.read_csv(PAYMENTS)
    sides = frame["id", "y", "age", "region"], frame.select("id", "device", "region", p="yhat")
    found = check_texts(ct.join(*map(opened("duckdb").table if in_database else pl.LazyFrame, sides), on="id"), 2)
    assert found["rows"].to_list() == [326, 327]


def test_many_classes_and_extreme_numbers():
    random = np.random.default_rng(5)
    size = pl.Series([-np.inf, -1e300, 0.0, 1e-300, np.inf, *range(1, 30)])[random.integers(34, size=3000)]
    code = pl.Series([2**62 + n for n in range(8)] + [None])[random.integers(9, size=3000)]
    y = random.integers(400, size=3000)
    wrong = ((size < 0.5) | (code == 2**62 + 3)).fill_null(False).to_numpy()
    columns = {"size": size, "code": code, "empty": None, "same": 1, "endless": np.inf, "*": "x", "y": y}
    check_texts(pl.DataFrame(columns | {"p": y + wrong}), 2)
