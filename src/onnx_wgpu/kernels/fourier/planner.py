"""Plans a Fourier transform as Stockham's passes, one for each factor of the length.

A thread sums the terms of one output, so the radix is a parameter and one shader serves them all.
A length with a large prime factor becomes a convolution at a power of two, as Bluestein showed.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod

from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.shapes import MAX_ELEMENTS, ceil_div, ceil_pow2
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink, Storage

WORKGROUP_SIZE = 256
#: The cost of a term's sine and cosine, in multiply-adds.
TERM_PRODUCTS = 32
#: Around this radix, a pass spends as long on its terms as on moving its data.
BALANCED_RADIX = 10
#: Up to this length, one pass costs less than the dispatch of a second.
SHORT_LENGTH = 32
#: Beyond this, one pass over a prime costs more than all of Bluestein's.
MAX_RADIX = 128


def radices(length: int) -> list[int] | None:
    """Factors of the length. None if a prime among them is too large."""
    found: list[int] = []
    while length > (BALANCED_RADIX if found else SHORT_LENGTH):
        tried = *range(BALANCED_RADIX, 1, -1), *range(BALANCED_RADIX + 1, MAX_RADIX + 1)
        radix = next((radix for radix in tried if length % radix == 0), None)
        if radix is None:
            return None
        found.append(radix)
        length //= radix
    return [*found, length] if length > 1 or not found else found


@dataclass(frozen=True)
class Fourier(Call):
    """From `[rows, given, parts]`, cut or padded to `length`: float32 `[rows, bins, 2]`."""

    rows: int
    given: int
    #: 1 for a real input, and 2 for a complex one.
    parts: int
    length: int
    bins: int
    inverse: bool = False
    #: Whether the input is one half of a symmetric spectrum. The output then has one part.
    mirrored: bool = False

    fuses_store = True
    scratch_bindings = 1

    def reads(self, index: int) -> Reads:
        return "often"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,), length = inputs, outputs, int(self.length)
        if factors := radices(length):
            self._passes(context, factors, self.rows, x, y)
            return
        # The chirp to convolve with is transformed along with the rows, as one more.
        width, rows = ceil_pow2(2 * length - 1), self.rows
        factors = radices(width)
        assert factors

        def chirp(
            pass_name: str, count: int, source: Operand | Storage, target: Sink | Storage
        ) -> None:
            kernel = Kernel(context, "fourier/chirp", "fourier-chirp")
            kernel.parameters(rows=rows, width=width)
            self._launch(kernel, count, source, target, pass_name=pass_name)

        work = _work(rows + 1, width)
        chirp("spread", (rows + 1) * width, x, work)
        spare = _work(rows + 1, width)
        work, spare = self._passes(context, factors, rows + 1, work, None, spare)
        chirp("multiply", rows * width, work, spare)
        work, _ = self._passes(context, factors, rows, spare, None, work)
        chirp("collect", rows * self.bins, work, y)

    def _passes(
        self,
        context: Context,
        factors: Sequence[int],
        rows: int,
        source: Operand | Storage,
        y: Sink | None,
        spare: Storage | None = None,
    ) -> tuple[Storage, Storage]:
        """Two buffers take turns. Without `y`, the first that it returns holds the result."""
        width = prod(factors)
        target = spare or _work(rows, width)
        other = source if isinstance(source, Storage) else _work(rows, width)
        for done, radix in enumerate(factors):
            final = y if done == len(factors) - 1 else None
            outputs = self.bins if final else width
            kernel = Kernel(context, "fourier/pass", "fourier")
            kernel.parameters(width=width, outputs=outputs, radix=radix, span=prod(factors[:done]))
            kernel.computes(rows * outputs * radix * TERM_PRODUCTS)
            self._launch(kernel, rows * outputs, source, final or target)
            source, target, other = target, other, target
        return other, target

    def _launch(
        self,
        kernel: Kernel,
        threads: int,
        source: Operand | Storage,
        target: Sink | Storage,
        **options: Hashable,
    ) -> None:
        """Gives `rows.wgsl.jinja` what it needs."""
        if isinstance(source, Storage):
            kernel.bind("source", source, "vec2<f32>", 8, writable=False)
        else:
            kernel.read("x", source)
        if isinstance(target, Storage):
            kernel.bind("result", target, "vec2<f32>", 8, writable=True)
        else:
            kernel.write("y", target, whole_quads=False)
        kernel.parameters(threads=threads, given=self.given, length=self.length, bins=self.bins)
        scale = 1 / int(self.length) if self.inverse else 1.0
        kernel.parameters(sign=-1.0 if self.inverse else 1.0, scale=scale)
        kernel.launch(
            ceil_div(threads, WORKGROUP_SIZE),
            WORKGROUP_SIZE,
            parts=0 if isinstance(source, Storage) else self.parts,
            is_last=isinstance(target, Sink),
            mirrored=self.mirrored,
            subgroups=False,
            **options,
        )


def _work(rows: int, width: int) -> Storage:
    if rows * width > MAX_ELEMENTS // 2:
        raise UnsupportedError("the tensor is too large to transform")
    return Storage(8 * rows * width)
