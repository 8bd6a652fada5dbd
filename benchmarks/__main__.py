"""python -m benchmarks [SUITE ...] [--full] [--match TEXT]"""

import argparse
import importlib
from pathlib import Path

from benchmarks import harness

SUITES = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef main()" in path.read_text())

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Print ratios as Markdown tables.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
parser.add_argument("--full", action="store_true", help="the whole grid, and the billion-row runs")
parser.add_argument("--match", default="", help="only the cases whose name matches this regular expression")
arguments = parser.parse_args()
harness.settings.full, harness.settings.match = arguments.full, arguments.match
for suite in arguments.suites or SUITES:
    print(f"\n## {suite}\n", flush=True)
    importlib.import_module(f"benchmarks.{suite}").main()
