"""The manual's Python examples and first commands run, and its links lead somewhere."""

import gzip
import json
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_sound(page, tmp_path, monkeypatch, texts):
    monkeypatch.chdir(tmp_path)
    Path("corpus").mkdir()
    Path("corpus/log.txt").write_bytes(texts["log"])
    text = page.read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("name", ["README.md", "docs/filter.md"])
def test_the_first_commands_work_as_shown(command, texts, name):
    lines = texts["prose"][-5000:].decode().splitlines()
    records = "".join(json.dumps({"text": line}) + "\n" for line in lines).encode()
    files = {
        "manuals/a.txt": texts["prose"][:50_000],
        "wikipedia/a.txt": texts["prose"][:50_000],
        "contracts/a.txt": texts["json"][:50_000],
        "new.txt": texts["prose"][-500:],
        "crawl.jsonl": records,
        "crawl.jsonl.gz": gzip.compress(records),
        "crawl/a.jsonl": records,
    }
    for path, content in files.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(content)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / name).read_text(encoding="utf-8"), re.DOTALL)
    first = next(block for block in blocks if "everlearn learn" in block)
    for line in re.findall(r"^everlearn (.*)", first, re.MULTILINE):
        result = command(*shlex.split(line, comments=True))
        assert result.status == 0, result.err
