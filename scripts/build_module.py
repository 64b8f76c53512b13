"""Joins and minifies the sources of the browser module and of the pages. The results are committed,
so that an export needs no Node.js, and the module's first line names the sources."""

import hashlib
import re
import subprocess
from pathlib import Path

WEB = Path(__file__).resolve().parents[1] / "src" / "onnx_wgpu" / "export" / "web"
ESBUILD = "esbuild@0.28.2"


def banner():
    sources = "".join(path.read_text("utf-8") for path in sorted(WEB.glob("source/**/*.*")))
    digest = hashlib.sha256(sources.encode()).hexdigest()[:16]
    return (
        f"// Runs an export of onnx-wgpu; see model.d.ts. Apache-2.0. Built from source {digest}."
    )


def bundled(path, *flags):
    flags = "--bundle", "--minify", "--format=esm", "--target=es2022", "--line-limit=120", *flags
    return subprocess.check_output(["npx", "--yes", ESBUILD, *flags, path], encoding="utf-8")


def inlined(page):
    """With its style and its script in it."""

    def style(found):
        return f"<style>\n{bundled(page.with_name(found[1]))}</style>"

    def script(found):
        code = bundled(page.with_name(found[1]), "--external:./model.js")
        return f'<script type="module">\n{code}</script>'

    text = re.sub(r'<link rel="stylesheet" href="(.+?)">', style, page.read_text("utf-8"))
    return re.sub(r'<script type="module" src="(.+?)"></script>', script, text)


if __name__ == "__main__":
    module = bundled(WEB / "source" / "model.js", f"--banner:js={banner()}")
    # As it is written, since a bundler must recognize its addresses.
    module += (WEB / "source" / "addresses.js").read_text("utf-8")
    (WEB / "model.js").write_text(module, "utf-8", newline="\n")
    for page in WEB.glob("source/pages/*.html"):
        (WEB / page.name).write_text(inlined(page), "utf-8", newline="\n")
