"""Takes docs/report.png: the page of the tests' H100 capture, with one fusion opened."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent
CAPTURE = DOCS.parent / "tests/data/encoder-cuda.capture.json.gz"
WIDTH, OPENED = 1230, "#fusion-1"

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    subprocess.run([sys.executable, "-m", "otxgraph", "report", CAPTURE, "-o", folder], check=True)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": WIDTH, "height": 2400})
    page.goto(Path(folder, "report.html").as_uri())
    page.click(f"{OPENED} summary")
    page.mouse.move(0, 0)
    panes = page.locator(f"{OPENED} .panes").bounding_box()
    clip = {"x": 0, "y": 0, "width": WIDTH, "height": panes["y"] + panes["height"] + 8}
    page.screenshot(path=DOCS / "report.png", clip=clip)
