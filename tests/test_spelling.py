"""Labels, keys and amounts as text files write them."""

import json
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import crosstally as ct


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return save


def cells(source, **options):
    return ct.confusion_counts(source, "y", "p", output="polars", **options).rows()


@pytest.mark.parametrize("row", ["1;1.0", "1;1,0", "1;+1", "1;true", "TRUE;true", "0;-0.0", "1;0.73", "1;1e+00"])
@pytest.mark.parametrize("stray", ["1;error", ";error"])
def test_a_stray_word_among_numbers_is_named(row, stray, saved):
    path = saved("y;p\n" + f"{row}\n" * 99 + stray)
    for source in ((path, "y", "p"), (ct.tally(path, "y", "p"),)):
        with pytest.raises(ct.CrosstallyError, match="because of 'error'"):
            ct.accuracy_score(*source, missing="drop")


def test_a_stray_word_in_the_truth_of_scores(saved):
    with pytest.raises(ct.CrosstallyError, match="because of 'error'"):
        ct.roc_auc_score(saved("y,p\n1,0.9\n1.0,0.8\n0,0.1\nerror,0.2\n"), "y", "p", pos_label="1")


def test_words_beside_numbers_that_leave_no_doubt(saved):
    assert ct.accuracy_score(saved("y,p\n" + "1,1\n" * 99 + "1,error\n"), "y", "p") == 0.99
    assert cells(saved("y,p\n07,7\n")) == [("07", "7", 1)]
    assert cells(saved("y,p\n250.1,250.2\nV45,V45\n"))[0] == ("250.1", "250.2", 1)
    assert ct.accuracy_score(saved(f"y,p\n{2**53},{2**53 + 1}\nx,x\n"), "y", "p") == 0.5
    assert ct.accuracy_score(saved("y,p\n1.1,1.10\nrc,rc\n"), "y", "p", labels=["1.1", "1.10", "rc"]) == 0.5


LABELS = ["7", "07", "7.0", "1", "+1", "true", "TRUE", "false", "NA", "nan", "", "cat", " 7", str(2**64)]
KEYS = [*LABELS, "1.1", "1.10", "2.0", "2", "2.1rc"]


@pytest.mark.parametrize("seed", range(120))
def test_merged_text_files_equal_the_whole(seed, saved, tmp_path):
    draw = random.Random(seed)
    labels, keys = draw.sample(LABELS, 3), draw.sample(KEYS[-5:] if seed % 3 == 0 else KEYS, 3)
    separator, mark = draw.choice([",.", ";,"])
    models = ["p", "q"] if seed % 5 == 0 else "p"
    paths, total = [], None
    for day in range(draw.randint(2, 4)):
        pools = [draw.sample(keys, draw.randint(1, 2))] * 2 + [draw.sample(labels, draw.randint(1, 2))] * 3
        rows = [separator.join(["x", *map(draw.choice, pools)]).replace(".", mark) for _ in range(draw.randrange(5))]
        paths.append(saved("\n".join([separator.join("ijkypq"), *rows]), f"{day}.csv"))
        ct.tally(paths[-1], "y", models, by=["j", "k"][:: draw.choice([1, -1])]).save(file := tmp_path / "day.parquet")
        (ct.Tally.load(file) if total is None else total + ct.Tally.load(file)).save(file)
        total = ct.Tally.load(file)
    whole = ct.tally(paths, "y", models, by=["j", "k"])
    for keep in (whole.by, ["k"]):
        ours, expected = (counted.rollup(keep).to_polars() for counted in (total, whole))
        assert_frame_equal(ours, expected)


@pytest.mark.parametrize("days", [("1.1", "1.10"), ("2.0", "2.1rc"), ("7", "07"), ("TRUE", "maybe")])
def test_keys_keep_their_spelling_through_a_threshold_and_a_relabel(days, saved):
    paths = [saved(f"k,y,p\n{key},1,0.9\n", f"{n}.csv") for n, key in enumerate(days)]
    total = sum(ct.tally(path, "y", "p", by="k", threshold=0.5).relabel({1: 5}) for path in paths)
    assert total.to_polars().rows() == [(key, 5, 5, 1) for key in sorted(days)]


def test_labels_that_were_vouched_for_stay_text_in_a_sum(saved):
    vouched = ct.tally(saved("y,p\n1,NA\n"), "y", "p", labels=["1", "NA"])
    assert (vouched + ct.tally(saved("y,p\n1,1\n"), "y", "p")).to_polars().rows() == [("1", "1", 1), ("1", "NA", 1)]


def test_ignore_case_trims_any_source():
    y = ["yes\t", "yes\t", "no "]
    assert cells(pl.DataFrame({"y": y, "p": [" Yes", "YES", "No"]}), ignore_case=True) == [
        ("no", "no", 1),
        ("yes", "yes", 2),
    ]
    truth, scores = ["yes", " Yes", "no", "YES "], [0.9, 0.8, 0.5, 0.1]
    assert ct.roc_auc_score(truth, scores, pos_label="yes", ignore_case=True) == pytest.approx(2 / 3)
    assert ct.accuracy_score(truth, scores, threshold=0.6, pos_label="yes", ignore_case=True) == 0.75


@pytest.mark.parametrize(
    ("option", "amounts"),
    [
        ("counts", ["12.000", "7"]),
        ("counts", [" 12.000 ", "1.200.000"]),
        ("counts", ["12,000", "7"]),
        ("sample_weight", ["1.250", "3"]),
        ("sample_weight", ["1.250", "0,5"]),
    ],
)
def test_thousands_in_a_file_with_semicolons(option, amounts, saved):
    path = saved("y;p;n\n" + "".join(f"1;1;{amount}\n" for amount in amounts))
    for metric in (ct.accuracy_score, ct.roc_auc_score)[: 1 + (option == "sample_weight")]:
        with pytest.raises(ct.CrosstallyError, match=f"'{amounts[0].strip()}', which is ambiguous"):
            metric(path, "y", "p", **{option: "n"})


def test_decimals_that_leave_no_doubt(saved):
    path = saved("y;p;point;comma;n\n1;1.000;1.250;1,250;12.0\n0;0.125;0.125;2;12000\n")
    for weight, expected in {"point": [0.125, 1.25], "comma": [2, 1.25]}.items():
        assert [row[2] for row in cells(path, threshold=0.5, sample_weight=weight)] == expected
    assert cells(path, threshold=0.5, counts="n") == [(0, 0, 12000), (1, 1, 12)]
    assert cells(saved("y,p,n\n1,1,12.000\n"), counts="n") == [(1, 1, 12)]
    assert ct.roc_auc_score(saved("y;p\n1,0;0,9\n0,0;0,1\n"), "y", "p") == 1


def lines(*rows):
    return "".join(json.dumps(dict(zip("yp", row, strict=True))) + "\n" for row in rows)


def test_the_json_class_na_beside_nulls(saved, tmp_path):
    nulls, words = lines(*[(None, None)] * 1500), lines(("NA", "NA"), ("EU", "NA"))
    parts = [saved(nulls, "a.jsonl"), saved(words, "b.jsonl")]
    for n, part in enumerate(parts):
        ct.tally(part, "y", "p").save(tmp_path / f"{n}.parquet")
    expected = [("EU", "NA", 1), ("NA", "NA", 1)]
    for source in (parts, parts[::-1], saved(nulls + words, "c.jsonl"), [saved("y,p\nNA,\n"), parts[1]]):
        assert cells(source, missing="drop") == expected
    assert ct.confusion_counts(f"{tmp_path}/*.parquet", missing="drop", output="polars").rows() == expected
    scored = [saved(lines(("NA", 0.1), ("EU", 0.9)), "d.jsonl"), saved(lines((None, 0.5)), "e.jsonl")]
    assert ct.roc_auc_score(scored, "y", "p", pos_label="EU", missing="drop") == 1


def test_json_has_the_rules_on_spaces_and_letter_case(saved, tmp_path):
    assert cells(saved(lines((" Yes", "Yes"), ("No", " ")), "a.jsonl"), missing="drop") == [("Yes", "Yes", 1)]
    assert ct.roc_auc_score(saved(lines((" Yes", 0.9), ("No", 0.1)), "a.jsonl"), "y", "p", pos_label="Yes") == 1
    ct.tally(path := saved(lines(("yes", "Yes")), "a.jsonl"), "y", "p").save(tmp_path / "t.parquet")
    for source in ((path, "y", "p"), (tmp_path / "t.parquet",)):
        with pytest.raises(ct.CrosstallyError, match="differ only in letter case"):
            ct.accuracy_score(*source)
        assert ct.accuracy_score(*source, ignore_case=True) == 1


@pytest.mark.parametrize("rows", [5, 1500])
def test_a_stray_word_among_json_numbers(rows, saved):
    with pytest.raises(ct.CrosstallyError, match="because of 'error'"):
        cells(saved(lines(*[(1, 1.0), (0, 0.5)] * rows, (1, "error")), "a.jsonl"))
    path = saved(lines(*[(1, True)] * rows, (1, "error")), "a.jsonl")
    with pytest.raises(ct.CrosstallyError, match="because of 'error'"):
        cells(path)


def test_text_files_beside_typed_ones_are_still_checked(tmp_path):
    (tmp_path / "a.csv").write_text("y,p\ncat,Cat\ndog,dog\n")
    pl.DataFrame({"y": ["dog"], "p": ["dog"]}).write_parquet(tmp_path / "b.parquet")
    with pytest.raises(ct.CrosstallyError, match="ignore_case"):
        ct.accuracy_score(tmp_path, "y", "p")
