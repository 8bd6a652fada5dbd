"""`cluster=`: rows with one key are one draw."""

import duckdb
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import close, messy, same_table
from scipy import stats
from sklearn import metrics as sk

import crosstally as ct
from crosstally.formulas.counts import AVERAGES, METRICS
from crosstally.inference import student

RATES = [*(name for name, metric in METRICS.items() if metric.has_interval), "f2"]
SCORES = ["roc_auc", "average_precision", "log_loss", "brier"]
Z = stats.norm.ppf(0.975)


def users(clusters, samples=1, *, size=None, prior=(0.5, 0.5), loyalty=0.5, accuracy=0.8, seed=0):
    """Two equally good models, each of which finds some users hard. `loyalty` is the share in the user's own class."""
    random, count, classes = np.random.default_rng(seed), clusters * samples, len(prior)
    user = np.repeat(np.arange(count), size or random.geometric(1 / 8, count))
    rows = len(user)
    own, other = random.choice(classes, count, p=prior)[user], random.choice(classes, rows, p=prior)
    y = np.where(random.random(rows) < loyalty, own, other)
    last = (y == classes - 1) * 1

    def labels():
        is_wrong = random.random(rows) > random.beta(2 * accuracy, 2 - 2 * accuracy, count)[user]
        return (y + is_wrong * random.integers(1, classes, rows)) % classes

    def scores():
        margin = 0.8 + 0.7 * random.normal(size=count)[user] + 0.7 * random.normal(size=rows)
        return 1 / (1 + np.exp(margin * (1 - 2 * last)))

    columns = {"y": y, "a": labels(), "b": labels(), "last": last, "p": scores(), "q": scores()}
    return pl.DataFrame({"sample": user // clusters, "user": user, **columns, "w": random.choice([0.5, 1, 3], rows)})


def robust(values, user, weights=1.0):
    model = sm.WLS(np.asarray(values, float), np.ones(len(values)), weights)
    return model.fit(cov_type="cluster", cov_kwds={"groups": np.asarray(user)}, use_t=True)


def coverage(report, truth, names, on):
    both = report.join(truth, on, nulls_equal=True) if on else report.join(truth, how="cross")
    held = (pl.col(f"{n}_right").is_between(f"{n}_low", f"{n}_high").mean().alias(n) for n in names)
    return (both.group_by(on).agg(held) if on else both.select(held)).select(names).to_numpy()


def test_students_distribution():
    freedom = np.array([1, 1.5, 2, 3.3, 10, 29, 199, 1e6])
    for statistic in (0, 0.01, 0.3, 1, 2, 6, 30):
        np.testing.assert_allclose(student.p_value(statistic, freedom), 2 * stats.t.sf(statistic, freedom), 1e-4)
    for tail in (0.25, 0.025, 0.0005):
        np.testing.assert_allclose(student.quantile(stats.norm.isf(tail), freedom), stats.t.isf(tail, freedom), 2e-4)


@pytest.mark.parametrize(("size", "weight", "tolerance"), [(8, None, 1e-4), (None, None, 0.06), (8, "w", 0.03)])
def test_accuracy_has_the_cluster_robust_error(size, weight, tolerance):
    """Wilson's ends are the values that lie t errors from the estimate, with the error rescaled to each."""
    df = users(300, size=size)
    row = ct.classification_report(df, "y", "a", ci=0.95, cluster="user", sample_weight=weight).row(0, named=True)
    fit, value = robust(df["y"] == df["a"], df["user"], df[weight].to_numpy() if weight else 1.0), row["accuracy"]
    for end in (row["accuracy_low"], row["accuracy_high"]):
        error = abs(end - value) * np.sqrt(value * (1 - value) / (end * (1 - end))) / stats.t.ppf(0.975, 299)
        assert error == pytest.approx(fit.bse[0], rel=tolerance)


def test_tests_are_the_cluster_robust_t_tests():
    df = users(200, size=8)
    gain = (df["y"] == df["b"]).cast(int) - (df["y"] == df["a"]).cast(int)
    close(ct.compare(df, "y", "a", "b", cluster="user")["p_value"][0], robust(gain, df["user"]).pvalues[0], 1e-6)
    gain = (df["q"] - df["last"]) ** 2 - (df["p"] - df["last"]) ** 2
    table = ct.compare(df, "last", "p", "q", metrics=["brier"], cluster="user")
    close(table["p_value"][0], robust(gain, df["user"]).pvalues[0], 1e-6)


def test_averages_have_the_error_of_leaving_each_cluster_out():
    df = users(150, size=40, prior=(0.5, 0.3, 0.2))
    y, a, user, last, p = (df[name].to_numpy() for name in ("y", "a", "user", "last", "p"))
    report = ct.classification_report(df, "y", "a", ci=0.95, cluster="user", metrics=["f1", "mcc"], averages="macro")
    row = report.row(-1, named=True) | ct.score_report(df, "last", "p", ci=0.95, cluster="user").row(0, named=True)
    references = {
        "f1": lambda kept: sk.f1_score(y[kept], a[kept], average="macro"),
        "mcc": lambda kept: sk.matthews_corrcoef(y[kept], a[kept]),
        "roc_auc": lambda kept: sk.roc_auc_score(last[kept], p[kept]),
    }
    for name, score in references.items():
        error = np.std([score(user != left) for left in range(150)]) * np.sqrt(149)
        assert 0.97 < (row[f"{name}_high"] - row[f"{name}_low"]) / (2 * Z * error) < 1.35, name


def test_equal_models_are_seldom_told_apart():
    df = users(200, 1000, size=8)
    naive, table = (ct.compare(df, "y", "a", "b", by="sample", cluster=key) for key in (None, "user"))
    assert (naive["p_value"] < 0.05).mean() > 0.2
    assert 0.03 < (table["p_value"] < 0.05).mean() <= 0.065
    scores = ct.compare(users(50, 1000), "last", "p", "q", by="sample", cluster="user", metrics=SCORES)
    apart = (pl.col("delta_low") > 0) | (pl.col("delta_high") < 0) | (pl.col("p_value") < 0.05).fill_null(False)
    assert pl.concat([table, scores]).group_by("metric").agg(rate=apart.mean())["rate"].max() <= 0.065


@pytest.mark.parametrize(
    ("clusters", "population"),
    [
        (30, {}),
        (30, {"prior": (0.9, 0.1), "loyalty": 1}),
        (30, {"prior": (0.8, 0.15, 0.05), "accuracy": 0.98}),
        (200, {"prior": (0.95, 0.05), "accuracy": 0.9}),
    ],
)
def test_coverage(clusters, population):
    df = users(clusters, 1000 if clusters == 30 else 400, **population)
    names = ["precision", "recall", "f1", "f2", "specificity", "accuracy", "mcc", "kappa", "balanced_accuracy"]
    options = {"metrics": names, "averages": AVERAGES, "labels": df["y"].unique()}
    clustered = {"by": "sample", "ci": 0.95, "cluster": "user"}
    report, truth = (ct.classification_report(df, "y", "a", **options, **more) for more in (clustered, {}))
    assert coverage(report, truth, names, ["scope", "label"]).min() >= 0.93
    report, truth = (ct.score_report(df, "last", "p", **more) for more in (clustered, {}))
    assert coverage(report.drop_nans("roc_auc"), truth, SCORES, []).min() >= 0.93


def test_coverage_on_sets_of_labels():
    df, names = users(30, 500, prior=(0.5, 0.3, 0.2)), ["precision", "f1", "accuracy", "hamming_loss"]
    truth, predicted = (np.column_stack([df[c] == 0, df[c] == 1, df[c] > 0]) for c in ("y", "a"))
    options = {"metrics": names, "averages": [*AVERAGES, "samples"], "output": "polars"}
    whole = ct.classification_report(truth, predicted, **options)
    naive, report = (
        ct.classification_report(truth, predicted, by=df["sample"], ci=0.95, cluster=key, **options)
        for key in (None, df["user"])
    )
    assert coverage(naive, whole, names, ["scope", "label"]).min() < 0.8
    assert coverage(report, whole, names, ["scope", "label"]).min() >= 0.93


def test_copies_of_a_row_are_worth_one_row():
    df = users(120, size=1, prior=(0.5, 0.3, 0.2))
    copies = df.with_columns(n=5)
    options = {"metrics": ["precision", "recall", "specificity", "f1", "accuracy"], "ci": 0.95}
    for predicted in ("a", "y"):  # the second makes no mistake
        expected = ct.classification_report(df, "y", predicted, **options).drop("support")
        for table, counts in ((pl.concat([df] * 5), None), (copies, "n"), (df, None)):
            report = ct.classification_report(table, "y", predicted, cluster="user", counts=counts, **options)
            same_table(report.drop("support"), expected)


@pytest.mark.parametrize("weight", [None, "w"])
def test_estimates_stay_and_intervals_only_widen(weight):
    df = messy().with_columns(user=pl.int_range(pl.len()) // 9)
    options = {"by": "region", "missing": "drop", "metrics": RATES, "averages": AVERAGES, "sample_weight": weight}
    plain, report = (ct.classification_report(df, "y", "yhat", ci=0.9, cluster=c, **options) for c in (None, "user"))
    same_table(*(table.drop("^.*_(low|high)$") for table in (report, plain)))
    for name in RATES:
        for end, sign in (("low", -1), ("high", 1)):
            assert (sign * (report[f"{name}_{end}"] - plain[f"{name}_{end}"])).fill_nan(0).min() >= -1e-9, name
    alone = ct.classification_report(df.filter(region="us"), "y", "yhat", ci=0.9, cluster="user", **options)
    close(*(table.select("^.*_(low|high)$") for table in (report.filter(region="us"), alone)), 1e-7)


def test_billions_of_rows_in_a_cluster():
    options = {"counts": "n", "ci": 0.95, "cluster": "user", "metrics": ["f1", "mcc"], "averages": "macro"}
    few, many = (ct.classification_report(users(80).with_columns(n=n), "y", "a", **options) for n in (100, 10**12))
    close(*(table.select("^.*_(low|high)$") for table in (few, many)), 0.01)


def test_the_page_allows_for_clusters_or_says_nothing_of_noise(run, tmp_path):
    df = users(40, 3).with_columns(day=pl.date(2026, 3, pl.col("sample") + 1))
    df.write_parquet(tmp_path / "rows.parquet")
    ct.tally(df, "y", "y").save(tmp_path / "last.parquet")
    arguments = ["report", "rows.parquet", "y", "a", "--cluster", "user"]
    run(*arguments, "--by", "day", "--baseline", "last.parquet", "-o", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "as one draw" in page
    assert "more than noise" not in page
    assert "within noise" not in page
    assert "rows to be independent" in run(*arguments, "--ci", 0.9, "--over", "sample", status=2).stderr
    assert "cluster would do nothing" in run(*arguments, status=2).stderr


def test_every_source_agrees(tmp_path, engine):
    df = users(40, 2).with_columns(user="u" + (pl.col("user") % 50).cast(pl.String))
    df.write_csv(tmp_path / "rows.csv")
    options = {"by": "sample", "cluster": "user", "ci": 0.95, "output": "polars"}
    calls = [
        lambda data, **more: ct.classification_report(data, "y", ["a", "b"], sample_weight="w", **options, **more),
        lambda data, **more: ct.compare(
            data, "y", "a", "b", metrics=["each.f1", "each.tp", "each.lr_positive"], **options, **more
        ),
        lambda data, **more: ct.compare(data, "last", "p", "q", threshold=(0.4, 0.6), **options, **more),
    ]
    for call in calls:
        for data in (df.reverse(), df.lazy(), df.to_pandas(), tmp_path / "rows.csv"):
            same_table(call(data, engine=engine), call(df))
    for data in (df.reverse(), df.lazy(), tmp_path / "rows.csv", duckdb.from_arrow(df.to_arrow())):
        same_table(*(ct.score_report(d, "last", ["p", "q"], **options) for d in (data, df)))


def test_a_database_agrees(warehouse):
    df = users(40, 2).rename({"user": "person", "sample": "part", "last": "truth"})
    options = {"by": "part", "cluster": "person", "ci": 0.95, "output": "polars"}
    sources = (warehouse.table(df), df)
    same_table(*(ct.classification_report(data, "y", "a", **options) for data in sources))
    same_table(*(ct.compare(data, "truth", "p", "q", metrics=["roc_auc", "brier"], **options) for data in sources))


def test_tallies_that_have_the_key():
    df, options = users(60, 2), {"ci": 0.95, "cluster": "user", "output": "polars"}
    tally = ct.tally(df, "y", "a", by=["user", "sample"])
    same_table(
        ct.classification_report(tally, **options), ct.classification_report(df, "y", "a", by="sample", **options)
    )
    report = ct.classification_report(tally, by=[], baseline=tally, **options)
    same_table(report.drop("^.*_delta$"), ct.classification_report(df, "y", "a", **options))
    assert (report["f1_delta"] == 0).all()

    rows = users(100, 2, size=1).partition_by("sample")
    once = ct.compare(*(ct.tally(part, "y", "a") for part in rows), output="polars")
    copied = ct.compare(*(ct.tally(pl.concat([part] * 4), "y", "a", by="user") for part in rows), **options)
    same_table(copied[:1], once[:1])


def test_gates_notes_and_commands(run, tmp_path):
    df = users(40)
    df.write_parquet(tmp_path / "rows.parquet")
    report = ct.classification_report(df, "y", "a", ci=0.95, cluster="user")
    scores = ct.score_report(df, "last", "p", ci=0.95, cluster="user")
    for columns, name, table in ((("y", "a"), "accuracy_low", report), (("last", "p"), "roc_auc_low", scores)):
        gate = f"{name}>={table[name][0] + 0.001}"
        assert ct.check(df, *columns, require=gate)
        assert not ct.check(df, *columns, require=gate, cluster="user")
    note = "take the rows of each 'user' as one draw"
    assert note in ct.format_report(df, "y", "a", ci=0.95, cluster="user")
    for command, columns, expected in (
        ("report", ["y", "a"], report["accuracy_low"]),
        ("scores", ["last", "p"], scores["roc_auc_low"]),
        ("compare", ["y", "a", "b"], ct.compare(df, "y", "a", "b", cluster="user")["delta_low"]),
    ):
        run(command, "rows.parquet", *columns, "--ci", 0.95, "--cluster", "user", "-o", "o.csv", "-o", "o.html")
        close(pl.read_csv(tmp_path / "o.csv")[expected.name][0], expected[0])
        assert "as one draw" in (tmp_path / "o.html").read_text()


def test_a_group_of_one_cluster_is_one_draw():
    df = users(20, size=8).with_columns(alone=pl.col("user") == 0)
    row = ct.classification_report(df, "y", "y", by="alone", ci=0.95, cluster="user").row(-1, named=True)
    close(row["accuracy_low"], stats.binomtest(1, 1).proportion_ci(method="wilson").low)
    assert ct.compare(df, "y", "a", "b", by="alone", cluster="user").filter("alone")["p_value"].is_null().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda df: ct.classification_report(df, "y", "a", cluster="user"), "cluster would do nothing"),
        (lambda df: ct.format_report(df, "y", "a", cluster="user"), "cluster would do nothing"),
        (lambda df: ct.score_report(df, "last", "p", cluster="user"), "cluster would do nothing"),
        (lambda df: ct.check(df, "y", "a", require="accuracy>0", ci=0.9, cluster="user"), "cluster would do nothing"),
        (lambda df: ct.check(df, "last", "p", require="roc_auc>0", cluster="user"), "cluster would do nothing"),
        (lambda df: ct.compare(df, "y", "a", "b", cluster="sample"), "has one value, "),
        (lambda df: ct.compare(df, "y", "a", "b", cluster="user", by={"u": "user"}), "one value in each group"),
        (lambda df: ct.compare(df, "y", "a", "b", cluster="user", by="user"), "both the cluster and a key"),
        (lambda df: ct.compare(df, "y", "a", "b", cluster=["user", "sample"]), "takes one column"),
        (lambda df: ct.compare(df, "y", "a", "b", cluster=pl.col("user").replace(0, None)), "missing in 8 rows"),
        (lambda df: ct.compare(df, "y", "a", "b", cluster=pl.col("user") / pl.col("user")), "missing in 8 rows"),
        (lambda df: ct.classification_report(ct.tally(df, "y", "a"), ci=0.9, cluster="user"), "key 'user'"),
        (lambda df: ct.score_report(ct.score_tally(df, "last", "p", by="user"), ci=0.9, cluster="user"), "score tally"),
        (lambda df: ct.find_slices(df, "y", "a", cluster="user"), "allow for clusters"),
        (lambda df: ct.tally(df, "y", "a", cluster="user"), "as a key of by"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises((ct.CrosstallyError, TypeError), match=message):
        call(users(10, size=8))
