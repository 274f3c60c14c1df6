"""The manual's first tests pass as they are written."""

import re
import subprocess
import sys
from pathlib import Path


def test_the_manuals_tests_pass(tmp_path):
    page = (Path(__file__).parents[2] / "docs/sdk.md").read_text()
    for source, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(source)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "asyncio"]
    assert "2 passed" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
