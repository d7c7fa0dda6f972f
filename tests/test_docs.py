"""The manual's examples run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import teracp
from teracp.cli import main

ROOT = Path(__file__).parent.parent


PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize("page", [name for name, path in PAGES.items() if "```python" in path.read_text()])
def test_examples(page, tmp_path, monkeypatch, request):
    if page == "gpu.md":
        request.getfixturevalue("cupy")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```(python|sh)\n(.*?)```", PAGES[page].read_text(), re.DOTALL), {}
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            assert all(
                main(shlex.split(line)) == 0 for line in re.findall(r"(?:^|bin/)teracp (.*)", code, re.MULTILINE)
            )


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_api_page_names_everything():
    text = PAGES["api.md"].read_text()
    assert all(f"`{name}" in text for name in [*teracp.__all__, *teracp.cp.__kwdefaults__])
