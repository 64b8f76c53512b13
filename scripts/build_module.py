"""Joins and minifies the browser module's sources. The result is committed, so that an export needs
no Node.js, and its first line names the sources that it was made from."""

import hashlib
import subprocess
from pathlib import Path

WEB = Path(__file__).resolve().parents[1] / "src" / "onnx_wgpu" / "export" / "web"
ESBUILD = "esbuild@0.28.2"


def banner():
    sources = "".join(path.read_text("utf-8") for path in sorted(WEB.glob("source/*.js")))
    digest = hashlib.sha256(sources.encode()).hexdigest()[:16]
    return (
        f"// Runs an export of onnx-wgpu; see model.d.ts. Apache-2.0. Built from source {digest}."
    )


if __name__ == "__main__":
    flags = ["--bundle", "--minify", "--format=esm", "--target=es2022", "--line-limit=120"]
    files = [WEB / "source" / "model.js", f"--outfile={WEB / 'model.js'}"]
    subprocess.run(["npx", "--yes", ESBUILD, *flags, f"--banner:js={banner()}", *files], check=True)
