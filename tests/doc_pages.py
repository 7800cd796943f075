"""Follows a page of the manual as a reader would, by running its code blocks.

A block whose first line is a comment with a file's name is written to that file. `sh` blocks run, and so do the `$`
lines of `console` blocks. `python` blocks run last, as one program, which Triton needs to be in a file. A block is left
out if the line above it is `<!-- not run: why -->`.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.gpu import gpus
from tests.service_process import TOKEN, clean_environment
from tests.sets import EXAMPLES, ROOT

BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?://|#) (\w+\.\w+)\n")


class Reader:
    """Someone with a service to talk to, in a folder that has the checkout's examples."""

    def __init__(self, service, folder: Path):
        self.folder = folder
        self._environment = clean_environment(
            folder, SHAPETUNE_URL=service.url, SHAPETUNE_TOKEN=TOKEN, TRITON_INTERPRET=int(not gpus())
        )
        (folder / "examples").symlink_to(EXAMPLES)

    def follow(self, page: str, section: str | None = None) -> str:
        """All that a page prints, or only the section with this heading."""
        text = (ROOT / page).read_text()
        if section:
            text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
        output = program = ""
        for is_left_out, language, code in BLOCK.findall(text):
            if is_left_out:
                continue
            if named := FILE_NAME.match(code):
                (self.folder / named[1]).write_text(code)
            elif language == "sh":
                output += "".join(map(self.run, re.split(r"(?<![\\|])\n", code.strip())))
            elif language == "console":
                output += "".join(map(self.run, re.findall(r"^\$ (.*)", code, re.MULTILINE)))
            elif language == "python":
                program += code
        if program:
            (self.folder / "page.py").write_text(program)
            output += self.python("page.py").stdout
        return output

    def run(self, command: str) -> str:
        if command.startswith("shapetune "):
            return self.python("-m", *shlex.split(command, comments=True)).stdout
        return self._succeed("bash", "-o", "pipefail", "-c", command).stdout

    def python(self, *arguments) -> subprocess.CompletedProcess:
        return self._succeed(sys.executable, *arguments)

    def _succeed(self, *command) -> subprocess.CompletedProcess:
        done = subprocess.run(list(command), env=self._environment, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, (command, done.stdout, done.stderr)
        return done
