"""The pages on other tuners work as they are written."""

import json
import shlex
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.gpu import gpus
from tests.service_process import TOKEN, clean_environment
from tests.sets import EXAMPLES, ROOT
from tests.test_docs import BLOCK


@pytest.fixture
def follow(service, tmp_path):
    """Runs a page's commands, and then its Python as one program. Triton needs that in a file."""
    (tmp_path / "examples").symlink_to(EXAMPLES)
    env = clean_environment(
        tmp_path, SHAPETUNE_URL=service.url, SHAPETUNE_TOKEN=TOKEN, TRITON_INTERPRET=int(not gpus())
    )

    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, (arguments, done.stdout, done.stderr)
        return done.stdout

    def output_of(page):
        output = program = ""
        for language, text in BLOCK.findall((ROOT / "docs" / page).read_text()):
            if language == "sh":
                output += "".join(run("-m", *shlex.split(line)) for line in text.splitlines())
            elif language == "python":
                program += text
            else:
                (tmp_path / text.split()[1]).write_text(text)
        (tmp_path / "page.py").write_text(program)
        return output + run("page.py")

    return output_of


@pytest.mark.slow
def test_the_page_on_files(follow, tmp_path):
    assert "{'block_size_x': 128," in follow("interchange.md")
    assert "K=16,M=16,N=16,T=float32" in (tmp_path / "winners.csv").read_text()
    assert all(json.loads((tmp_path / name).read_text())["results"] for name in ("race.json", "winners.json"))


@pytest.mark.slow
def test_coming_from_kernel_tuner(follow):
    output = follow("from-kernel-tuner.md")
    assert "reference: T1 has none, so candidates must agree with its default configuration" in output
    assert output.count("after 1 earlier tune") == output.count("Winner: ") == 2
    assert "wrong_result" not in output


@pytest.mark.slow
@pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs Triton and PyTorch")
def test_coming_from_triton(follow, tmp_path):
    assert "BLOCK: " in follow("from-triton.md")
    assert "negate" in (tmp_path / "winners.lock").read_text()
