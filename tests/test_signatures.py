"""What type checkers, editors and help() are shown of the public functions."""

import inspect
import re
import runpy
import subprocess
import sys

import jedi
import pytest
from conftest import ROOT

import crosstally as ct

PUBLIC = {name: getattr(ct, name) for name in ct.__all__}
PUBLIC |= {
    f"{room}.{name}": getattr(getattr(ct, room), name)
    for room in ("expr", "plot")
    for name in getattr(ct, room).__all__
}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
RESULTS = {
    "accuracy_score(y, y)": "float",
    "f1_score(y, y)": "ndarray",
    "f1_score(frame, 'y', 'p', 'macro')": "float",
    "f1_score(ct.tally(y, y), 'macro')": "Any",
    "f1_score(frame, 'y', 'p', by='k')": "polars.*DataFrame",
    "classification_report(y, y)": "pandas.*DataFrame",
    "classification_report(frame.lazy(), 'y', 'p')": "LazyFrame",
    "classification_report('a.csv', 'y', 'p', output='polars')": "polars.*DataFrame",
    "confusion_matrix(y, y, as_frame=True)": "pandas.*DataFrame",
    "roc_auc_score(frame, 'y', 's')": "float",
    "roc_curve(y, y)": "tuple",
    "tally(frame, 'y', 'p')": "Tally",
    "format_report(ct.tally(y, y))": "str",
    "check(y, y, require='accuracy>0')": "Verdict",
    "plot.roc(y, y)": "Axes",
}


def test_the_stubs_are_fresh():
    for name, text in runpy.run_path(ROOT / "scripts" / "stubs.py")["files"]().items():
        assert (ROOT / "src" / "crosstally" / name).read_text() == text, "run python scripts/stubs.py"


def test_mypy_sees_results_and_misspelt_keywords(tmp_path):
    lines = ["import crosstally as ct, polars as pl; y, frame = [1], pl.DataFrame()"]
    lines += [f"reveal_type(ct.{call})" for call in RESULTS]
    lines += [f"ct.{name}('y', 'p', sample_wieght='w')" for name in FUNCTIONS]
    (script := tmp_path / "user.py").write_text("\n".join(lines))
    said = subprocess.run([sys.executable, "-m", "mypy", script], cwd=ROOT, capture_output=True, text=True).stdout
    for result, revealed in zip(RESULTS.values(), re.findall("Revealed type is (.*)", said), strict=True):
        assert re.search(result, revealed)
    faulty = {int(line) for line in re.findall(r"user.py:(\d+): error", said)}
    assert faulty == set(range(len(RESULTS) + 2, len(lines) + 1))


def test_editors_complete_every_keyword():
    for name, function in FUNCTIONS.items():
        signatures = jedi.Script(f"import crosstally as ct\nct.{name}(").get_signatures()
        shown = [{parameter.name for parameter in signature.params} for signature in signatures]
        assert set(inspect.signature(function).parameters) in shown, name


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_explains_every_parameter(name):
    explained = re.findall(r"^(\w+)\n    \S", FUNCTIONS[name].__doc__, re.M)
    assert explained == list(inspect.signature(FUNCTIONS[name]).parameters)


def test_internal_modules_do_not_resolve_by_themselves():
    script = "import crosstally as ct; print(hasattr(ct, 'cli'), hasattr(ct, 'sqlgen'), 'api' in dir(ct))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False False False\n"


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (ct.f1_score, {"output": "polars"}),
        (ct.f1_score, {"target_names": ["a", "b"]}),
        (ct.f1_score, {"average": "macro", "pos_label": 0}),
        (ct.f1_score, {"encoding": "cp1252"}),
        (ct.accuracy_score, {"zero_division": 1}),
        (ct.classification_report, {"pos_label": 0}),
        (ct.classification_report, {"seed": 0}),
        (ct.confusion_matrix, {"target_names": ["a", "b"]}),
        (ct.format_report, {"output": "polars"}),
        (ct.roc_auc_score, {"engine": "duckdb"}),
        (ct.roc_auc_score, {"output": "polars"}),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(function, options):
    with pytest.raises((ct.CrosstallyError, TypeError), match=[*options][-1]):
        function([0, 1], [0, 1], **options)
