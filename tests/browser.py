"""A real headless Chromium, for the tests of pages."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import tempfile

from playwright.async_api import async_playwright

PHONE = {"viewport": {"width": 375, "height": 740}, "device_scale_factor": 2, "is_mobile": True, "has_touch": True}

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_INSTALL = "apt-get update && apt-get install --yes --no-install-recommends chromium fonts-wqy-microhei"


def _on_path():
    return next(filter(None, map(shutil.which, _NAMES)), None)


def find_chromium():
    """The one on PATH. Failing that, root on Debian gets it from apt-get."""
    problem = ""
    if not _on_path() and shutil.which("apt-get") and os.geteuid() == 0:
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        # Another worker may be installing it, and apt-get does not wait for its turn.
        command = ["flock", f"{tempfile.gettempdir()}/agent-reach-apt.lock", "-c", _INSTALL]
        problem = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert _on_path(), f"Chromium is not on PATH. Install it, on Debian with `{_INSTALL}`. {problem[-500:]}"
    return _on_path()


@contextlib.asynccontextmanager
async def browser_page(**options):
    """A page in a browser of its own. `options` are those of Playwright's `new_page`, such as PHONE."""
    program = await asyncio.to_thread(find_chromium)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        async with browser:
            yield await browser.new_page(**options)
