"""The manual's examples run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from teracp.cli import main

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/out-of-core.md"])
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), {}
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            assert all(
                main(shlex.split(line)) == 0 for line in re.findall(r"(?:^|bin/)teracp (.*)", code, re.MULTILINE)
            )
