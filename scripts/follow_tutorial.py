"""Does what docs/tutorial.md says, in the current folder, with the onnx-wgpu that Python finds."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"^`([\w.]+)`:\n\n```\w+\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL))
LINES = "".join(re.findall(r"^```sh\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)).splitlines()
ON_CASES = ("check", "bench", "tune")


def write_files(folder):
    for name, text in FILES.items():
        Path(folder, name).write_text(text, encoding="utf-8")


def follow(folder, is_wanted=lambda line: True):
    """The large case is left out, since a software adapter would take minutes over it."""
    write_files(folder)
    for line in filter(is_wanted, LINES):
        program, *arguments = shlex.split(line, comments=True)
        options = ["--preset", "smoke"] * (arguments[0] in ON_CASES)
        command = [sys.executable, *["-m", "onnx_wgpu"] * (program != "python")]
        done = subprocess.run(
            [*command, *arguments, *options],
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        print(f"$ {line}\n{done.stdout}{done.stderr}", flush=True)
        must_fail = line.endswith("# It fails.")
        assert done.returncode == must_fail, line
        assert not must_fail or re.search(r"wrong.*'odd'.*values differ", done.stdout), line


if __name__ == "__main__":
    follow(Path.cwd())
