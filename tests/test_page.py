"""The report's page in a real browser, and the digits of every format."""

import datetime
import re
import shutil

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from scipy import stats
from warehouses import needs_servers

import crosstally as ct

PAYMENTS = str(ROOT / "examples" / "payments.csv")


@pytest.fixture(scope="module")
def browser():
    needs_servers()
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def opened(browser, run, tmp_path):
    """Runs a command and opens its page, which must load nothing else and raise nothing."""
    page, events = browser.new_page(), []
    for event in ("request", "dialog", "pageerror", "console"):
        page.on(event, lambda happened: events.append(happened))

    def open_page(*arguments, status=0):
        run(*arguments, "-o", "page.html", status=status)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    assert {getattr(event, "url", event) for event in events} == {(tmp_path / "page.html").as_uri()}
    page.close()


def section(page, title):
    return page.locator(f"section:has(h2:text-matches('^{title}$'))")


def rows(page, title):
    return [row.rstrip("\t\n").split("\t") for row in section(page, title).locator("tbody tr").all_inner_texts()]


def counted(path, **groups):
    """A tally with the counts tp, fn, fp and tn of each group."""
    by, times = {"k": np.repeat(list(groups), 4)}, len(groups)
    ct.tally([1, 1, 0, 0] * times, [1, 0, 1, 0] * times, by=by, counts=np.ravel(list(groups.values()))).save(path)
    return str(path)


def test_the_page_sorts_and_keeps_text_as_text(opened, tmp_path):
    hostile = "<img src=x onerror=alert(1)><script>alert(2)</script>"
    frame = pl.DataFrame({"y": ["a"] * 10 + [hostile] * 2, "k": ["good"] * 9 + ["poor"] * 3})
    frame.with_columns(p=pl.lit("a")).write_parquet(tmp_path / "rows.parquet")
    page = opened("report", "rows.parquet", "y", "p", "--by", "k", "--require", "accuracy>0.9", status=1)
    assert "k = poor" in page.inner_text(".verdict.failed")
    classes = section(page, "Classes")
    assert classes.locator("th").all_inner_texts() == ["label", "precision", "recall", "f1", "support"]
    for expected in ([hostile, "a"], ["a", hostile]):
        classes.get_by_role("button", name="support").click()
        assert classes.locator("td:first-child").all_inner_texts() == [*expected, "macro avg", "weighted avg"]


def test_the_whole_page_wide_and_narrow(opened, tmp_path):
    frame = pl.read_csv(PAYMENTS)
    ct.tally(frame.filter(pl.col("age") < 60), "y", "yhat", by=["day", "device"]).save(tmp_path / "last.parquet")
    flags = "--by day --by device --over device --over age --baseline last.parquet --require accuracy>0.5"
    page = opened("report", PAYMENTS, "y", "yhat", *flags.split())
    assert page.locator("main > *").first.inner_text().split() == ["Passed", "accuracy>0.5"]
    assert page.locator("h2").all_inner_texts()[:4] == [
        "What moved",
        "Weak slices",
        "Trend by day",
        "Slices, worst first",
    ]
    assert rows(page, "What moved")[0][0] == "tablet"
    assert rows(page, "Weak slices")[0][0] == "device = 'tablet' AND age >= 60"
    day = frame.filter(day="2026-03-01")
    ends = stats.binomtest((day["y"] == day["yhat"]).sum(), day.height).proportion_ci(method="wilson")
    assert page.locator("circle title").first.text_content().endswith(f"[{ends.low:.2f}, {ends.high:.2f}]")
    for width, side_by_side in ((1200, True), (360, False)):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        first, second = (band.bounding_box() for band in page.locator(".band").all())
        assert (second["x"] > first["x"] + first["width"]) == side_by_side
        assert first["width"] > 200


def test_only_a_change_beyond_noise_is_coloured(opened, tmp_path):
    """Class 1 loses 10 points of recall, on 100 rows. Class 0 gains 2, on 100,000."""
    before = counted(tmp_path / "before.parquet", all=[80, 20, 10_000, 90_000])
    after = counted(tmp_path / "after.parquet", all=[70, 30, 8_000, 92_000])
    page = opened("report", after, "--baseline", before, "--metrics", "recall,fnr,error")
    changes = section(page, "Classes").locator("tbody .change")
    assert changes.all_inner_texts() == ["(+0.02)", "(-0.02)", "(-0.10)", "(+0.10)"]
    assert [change.get_attribute("class").split()[1:] for change in changes.all()] == [["better"], ["better"], [], []]
    assert page.locator(".cards div:has-text('Error') .better").inner_text() == "(-0.020)"
    assert opened("report", before, "--baseline", after).locator(".cards div:has-text('Accuracy') .worse").count() == 1
    assert opened("report", after, "--baseline", after).locator(".better, .worse").count() == 0
    assert "within noise" in section(page, "What moved").inner_text()


def test_the_figure_that_is_tested_is_the_one_shown(opened, tmp_path):
    """A class that is only predicted takes a third off the macro F1, and hardly moves the accuracy."""
    ct.tally([0, 1, 1], [0, 1, 0], counts=[5000, 5000, 50]).save(tmp_path / "before.parquet")
    ct.tally([0, 1, 1], [0, 1, 2], counts=[5000, 5000, 50]).save(tmp_path / "after.parquet")
    arguments = ("report", "after.parquet", "--baseline", "before.parquet")
    page = opened(*arguments)
    assert page.locator(".cards div:has(.worse) dt").all_inner_texts() == ["Macro F1"]
    assert "moved by -0.33, which is more than noise" in section(page, "What moved").inner_text()
    assert section(opened(*arguments, "--labels", "7", "--zero-division", "nan"), "What moved").count() == 0


def test_worst_first_goes_by_evidence_and_the_heat_by_mistakes(opened, tmp_path):
    groups = {"fine": [4700, 300, 300, 4700], "unlucky": [4, 2, 1, 5], "weak": [800, 200, 100, 900]}
    page = opened("report", counted(tmp_path / "t.parquet", **groups))
    assert [row[0] for row in rows(page, "Slices, worst first")] == ["weak", "unlucky", "fine"]
    colours = page.locator(".heat th ~ td").evaluate_all("all => all.map(td => getComputedStyle(td).backgroundColor)")
    red, green, _, *alpha = np.array([[*map(float, re.findall(r"[\d.]+", c)), 1][:4] for c in colours]).T
    assert list(red > green) == [False, True, True, False]
    assert alpha[0][1] < alpha[0][2] == 1


def test_sets_of_labels_have_no_square(opened, tmp_path):
    days = [datetime.date(2026, 3, 1), datetime.date(2026, 3, 2)] * 100
    frame = pl.DataFrame({"y": [["a", "b"], ["b"]] * 100, "p": [["a"], ["b", "c"]] * 100, "day": days, "k": "x"})
    frame.write_parquet(tmp_path / "rows.parquet")
    ct.tally(frame.with_columns(p="y"), "y", "p", by="k").save(tmp_path / "last.parquet")
    page = opened("report", "rows.parquet", "y", "p", "--by", "day", "--by", "k", "--baseline", "last.parquet")
    assert [row[0] for row in rows(page, "Classes")] == ["a", "b", "c"]
    assert [page.locator(part).count() for part in (".heat", ".band", ".cards .worse")] == [0, 2, 3]


def test_models_and_scores_have_trends_too(opened, tmp_path):
    digits = str(ROOT / "examples" / "digits.csv")
    page = opened("report", digits, "y", "old", "yhat", "--by", "day:day")
    assert page.locator(".legend span").all_inner_texts() == ["old", "yhat"]
    ct.tally(digits, "y", "old").save(tmp_path / "last.parquet")
    page = opened("report", digits, "y", "old", "yhat", "--baseline", "last.parquet")
    assert [(row[0], row[1][-7:]) for row in rows(page, "Slices, worst first")] == [
        ("old", "(+0.00)"),
        ("yhat", "(+0.12)"),
    ]
    page = opened("scores", digits, "is_eight", "p_eight", "--by", "day", "--ci", "0.9", "--metrics", "roc_auc,brier")
    assert page.locator(".trends figcaption").all_inner_texts() == ["ROC AUC", "Brier"]
    page = opened("scores", digits, "is_eight", "p_eight")
    assert page.locator(".cards strong").first.inner_text() == f"{ct.roc_auc_score(digits, 'is_eight', 'p_eight'):.4f}"


def test_over_reaches_text_and_markdown_and_is_refused_by_data(run, tmp_path):
    arguments = ("report", PAYMENTS, "y", "yhat", "--over", "region")
    assert "region IS NULL" in run(*arguments, "-o", "-", "-o", "r.md").stdout
    assert "| region IS NULL |" in (tmp_path / "r.md").read_text()
    assert "crosstally slices" in run(*arguments, "--format", "csv", status=2).stderr


@pytest.mark.parametrize(("classes", "groups"), [(1000, 1), (10, 1000), (50_000, 3)])
def test_the_page_stays_small(run, tmp_path, classes, groups):
    y, p, k = np.random.default_rng(0).integers([[classes], [classes], [groups]], size=(3, 200_000))
    pl.DataFrame({"y": y, "p": p, "k": k}).write_parquet(tmp_path / "rows.parquet")
    assert len(run("report", "rows.parquet", "y", "p", "--by", "k", "--format", "html").stdout) < 300_000


@pytest.mark.parametrize("seed", range(12))
def test_no_interval_and_no_change_rounds_away(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 10, 4) * 10 ** (2 + seed // 2) + random.integers(100, size=4)
    now, then = (ct.tally([1, 1, 0, 0], [1, 0, 1, 0], counts=counts + more) for more in (0, np.array([7, 1, 3, 2])))
    text = ct.format_report(now, ci=0.95, baseline=then)
    ends, changes = re.findall(r"\[(\S+), (\S+)\]", text), re.findall(r"\(([-+]\S+)\)", text)
    assert len(ends) == len(changes) == 13
    assert all(low != high for low, high in ends)
    assert "(-0.00)" not in text
    assert seed > 5 or all(map(float, changes))


def test_fixed_digits_stay(run, tmp_path):
    big = counted(tmp_path / "t.parquet", all=[910_000, 90_000, 90_000, 910_000])
    assert "0.91 [0.91, 0.91]" in ct.format_report(ct.Tally.load(big), ci=0.95, digits=2)
    for flags, expected in ((["--digits", "2"], "0.91 [0.91, 0.91]"), ([], "0.9100 [0.9096, 0.9104]")):
        lines = run("report", big, "--ci", "0.95", "--metrics", "accuracy", "--format", "markdown", *flags).stdout
        assert [expected in line for line in lines.splitlines()[2:6]] == [False, False, True, True]


@pytest.mark.parametrize(("y", "options"), [([["a", "b"]] * 7, []), (list("aabbbbb"), ["--labels", "a"])])
def test_a_slices_support_is_its_rows(run, tmp_path, y, options):
    pl.DataFrame({"y": y, "p": y, "k": "eu"}).write_parquet(tmp_path / "rows.parquet")
    page = run("report", "rows.parquet", "y", "p", "--by", "k", "--format", "html", *options).stdout
    assert re.search(r"Slices, worst first.*?<td>(\d+)</td><td class=.bar", page, re.S)[1] == "7"


@pytest.mark.parametrize(("strays", "verdict"), [(1, "within noise"), (40, "more than noise")])
def test_one_stray_prediction_is_noise_though_it_moves_the_macro_average(run, tmp_path, strays, verdict):
    ct.tally(["a", "b"], ["a", "b"], counts=[900, 100]).save(tmp_path / "last.parquet")
    ct.tally(list("aab"), list("azb"), counts=[900 - strays, strays, 100]).save(tmp_path / "now.parquet")
    page = run("report", "now.parquet", "--baseline", "last.parquet", "--format", "html").stdout
    assert re.search(r"Macro F1 moved by -0\.3\d+, which is ([a-z ]+):", page)[1] == verdict


def test_the_heat_map_writes_large_weights_out(run, tmp_path):
    ct.tally([0, 0], [0, 1], sample_weight=[12345678.4, 0.25]).save(tmp_path / "now.parquet")
    page = run("report", "now.parquet", "--format", "html").stdout
    assert re.findall(r'%\)">([^<]*)</td>', page) == ["12,345,678", "0.25"]
