"""Adds the compiled templates to the wheel. They would take a first result a tenth of a second."""

import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileTemplates(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # Its templates may change.
            return
        sys.path.insert(0, source := str(Path(self.root, "src")))
        from onnx_wgpu.kernels.templates import COMPILED, compile_all

        compile_all(Path(self._scratch.name))
        build_data["force_include"][self._scratch.name] = COMPILED.relative_to(source).as_posix()

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
