"""Plans a kernel of plain WGSL. Its accessors stay within their tensors, whatever it asks for."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.plan import PREFIX
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.tuning import Offered, Setting, size_class
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.custom.source import Source
from onnx_wgpu.kernels.custom.workgroup_memory import least_workgroup_bytes
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink
from onnx_wgpu.kernels.render import Appendix

WORKGROUP_SIZE = 256
#: For each setting of the tunables on which it depends, the number of threads.
Threads = tuple[tuple[tuple[tuple[str, int], ...], int], ...]


@dataclass(frozen=True)
class Custom(Call):
    source: Source
    #: The names of the inputs, and then of the outputs.
    names: tuple[str, ...]
    tunables: tuple[tuple[str, tuple[int, ...]], ...]
    threads: Threads
    parameters: tuple[tuple[str, int | float], ...]
    #: The parameters that are i32.
    signed: tuple[str, ...]

    fuses_store = True

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        source = self.source
        tensors: list[Operand | Sink] = [*inputs, *outputs]
        if source.needs_subgroups and not context.capabilities.subgroups:
            raise UnsupportedError("it uses subgroups, which this adapter lacks")
        settings = self._settings(context, inputs[:1], outputs[0])
        threads = next(n for given, n in self.threads if set(given) <= settings.items())
        workgroup_size = int(settings.pop("WORKGROUP_SIZE", WORKGROUP_SIZE))
        appendix, room = self._appendix(settings, tensors), context.capabilities.workgroup_bytes
        needed = least_workgroup_bytes(f"const WORKGROUP_SIZE = {workgroup_size};{appendix.code}")
        if needed > room:
            raise UnsupportedError(
                f"it takes {needed} bytes of workgroup memory, and this adapter has {room}"
            )
        kernel = Kernel(context, "custom/custom", "custom", appendix)
        reads, writes = self.names[: len(inputs)], self.names[len(inputs) :]
        for i, (name, x) in enumerate(zip(reads, inputs, strict=True)):
            kernel.read(f"in{i}", x, quads=f"{name}_quad" in source.uses)
        for i, (name, y) in enumerate(zip(writes, outputs, strict=True)):
            kernel.write(f"out{i}", y, whole_quads=f"{name}_store" not in source.uses)
        sizes = {f"{name}_size": x.size for name, x in zip(self.names, tensors, strict=True)}
        parameters = {**dict(self.parameters), **sizes, "threads": threads}
        kernel.parameters(**{PREFIX + name: value for name, value in parameters.items()})
        kernel.launch(
            ceil_div(threads, workgroup_size),
            workgroup_size,
            subgroups=source.needs_subgroups,
            prefix=PREFIX,
            arguments=source.arguments,
            reads=reads,
            writes=writes,
        )

    def _settings(self, context: Context, first: Sequence[Operand], y: Sink) -> dict[str, Setting]:
        """A winner belongs to this very code, so an edit starts from the defaults again."""
        offered, most = dict(self.tunables), context.capabilities.workgroup_size
        if not offered:
            return {}
        if sizes := offered.get("WORKGROUP_SIZE"):
            offered["WORKGROUP_SIZE"] = tuple(size for size in sizes if size <= most)
            if not offered["WORKGROUP_SIZE"]:
                raise UnsupportedError(f"this adapter's workgroups have at most {most} threads")
        code = hashlib.sha256(" ".join(self.source.code.split()).encode()).hexdigest()[:16]
        reads = "".join(f"{x.dtype}/{size_class(x.size)}/" for x in first)
        default = Offered(offered, {name: values[0] for name, values in offered.items()})
        return dict(
            context.tuning.choose(f"custom/{code}/{reads}{size_class(y.size)}", default).settings
        )

    def _appendix(
        self, settings: Mapping[str, Setting], tensors: Sequence[Operand | Sink]
    ) -> Appendix:
        code, listing = self.source.code, self.source.listing
        for name in self.signed:
            code = re.sub(rf"\bp\.{PREFIX}{name}\b", r"bitcast<i32>(\g<0>)", code)
        constants = "".join(f"const {PREFIX}{name} = {n}u;\n" for name, n in settings.items())
        types = (x.takes if isinstance(x, Sink) else x.dtype for x in tensors)
        given = ", ".join(f"{name}: {dtype}" for name, dtype in zip(self.names, types, strict=True))
        return Appendix(constants + code, listing._replace(title=f"{listing.title} ({given})"))
