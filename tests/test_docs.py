"""The tutorial is followed, and no link in the docs is dead."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.service_process import TOKEN, clean_environment
from tests.sets import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def test_the_tutorial_works_as_written(service, tmp_path):
    env = clean_environment(tmp_path, SHAPETUNE_URL=service.url, SHAPETUNE_TOKEN=TOKEN)

    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, (arguments, done.stdout, done.stderr)
        return done.stdout

    output = ""
    for language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "sh":
            output += "".join(run("-m", *shlex.split(line)) for line in text.splitlines())
        elif language == "python":
            output += run("-c", text)
        else:
            (tmp_path / text.split()[1]).write_text(text)
    assert all(part in output for part in ("Winner: loop[", "(99985,) 1.0", "Done: 10 done", "same"))
    assert "wrong_result" not in output
    source = tmp_path / "smooth.c"
    source.write_text(source.read_text().replace("j < count", "j < STEP"))
    assert "wrong_result" in run("-m", "shapetune", "tune", "smooth.toml", "x=100000", "--device=cpu")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
