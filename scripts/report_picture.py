"""Make docs/report.png: the top of the page for examples/payments.csv. It needs Chromium and Playwright.

The baseline is the rows of people under 60, so the fall lies with the older tablet users.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parent.parent
ROWS = [ROOT / "examples" / "payments.csv", "y", "yhat"]
EARLIER = "age < 60"
FLAGS = "--by day --by device --over device --over age --over region --require accuracy>=0.6"

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    command = [sys.executable, "-m", "crosstally"]
    tally, page, picture = (Path(folder, name) for name in ("last.tally.parquet", "report.html", "report.png"))
    subprocess.run([*command, "tally", *ROWS, "--by", "device", "--where", EARLIER, "-o", tally], check=True)
    subprocess.run([*command, "report", *ROWS, *FLAGS.split(), "--baseline", tally, "-o", page], check=True)
    tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    tab.set_viewport_size({"width": 1100, "height": 1400})
    tab.goto(page.as_uri())
    trend = tab.locator("section:has(.trends)").bounding_box()
    tab.screenshot(path=picture, clip={"x": 0, "y": 0, "width": 1100, "height": trend["y"] + trend["height"] + 10})
    Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=9).save(
        ROOT / "docs" / "report.png"
    )
