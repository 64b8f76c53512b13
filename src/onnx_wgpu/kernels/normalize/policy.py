"""The numbers by which normalizations are planned, beyond those of reductions."""

from dataclasses import dataclass

from onnx_wgpu.core.tuning import tunable

#: How many quads a thread may hold. Each count is a shader of its own.
HELD_QUADS: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16)
#: For a compiler that is slow, unless the slices are rows of whole quads.
FEW_HELD_QUADS = (1, 2, 3, 4, 5)
#: Where a shader should serve many lengths.
COARSE_HELD_QUADS = (5, 10, 16)
#: Quads that a workgroup may hold: half of the registers that run it.
REGISTER_QUADS = 8192
#: On the reference GPU, two wide passes beat fewer workgroups than this of over LONE_QUADS each.
#: A meeting beats twice as many.
FEW_TILES = 32
LONE_QUADS = 4096
#: Up to this many quads, a row is quickest in one subgroup, which needs no barrier.
SUBGROUP_QUADS = 192
#: Short rows of a wide type are held strided from so many on. Nine are 20% slower so.
STRIDED_ROWS = 16

#: From this length on, a row's ragged ends are a small part of its stores, whatever its type.
LONG_ROW = 64
#: Elements of a slice that are worth holding if its rows are ragged and short, for 32-bit and for
#: narrower types. Beyond them, two flat passes beat stores of less than a line.
RAGGED_SLICE, NARROW_RAGGED_SLICE = 512, 32
#: And if several long rows of a narrow type make a slice of a large tensor.
SCATTERED_SLICE = 4000
#: So many times more where the tensor is slight, and a second dispatch is most of its time.
SLIGHT_FACTOR = 6

#: Blocks of more bytes for a thread are up to 5 x as quick when staged.
SHORT_THREAD_BYTES = 32
#: The same, in a small tensor.
SMALL_SHORT_THREAD_BYTES = 64
#: Ragged slices from the first size to below the second are up to 3 x as quick when staged.
STAGED_BLOCK, STAGED_SLICE = 5, 100
#: Not so if they are several rows of this length or more,
STAGED_ROW = 24
#: or columns, unless a column and a block have at most so many elements, or so many columns lie
#: side by side.
STAGED_COLUMN, STAGED_COLUMN_BLOCK, STAGED_COLUMNS = 32, 256, 16
#: A thread takes a slice alone up to so many elements, of one row or of several. Else its share.
STAGED_ALONE, STAGED_SHARE = (32, 40), 16
#: It stages at least so many quads. The second pays for finding its piece in a large tensor.
STAGED_QUADS = (4, 6)
#: A window has at most so many pieces.
STAGED_PIECES = 9

#: Bands need rows of at most this length, and at least so many of them along one axis.
BANDED_ROW, BANDED_STEPS = 64, 7
#: A band's threads hold more words once a multiprocessor has so many threads with fewer.
BANDED_THREADS = 128
#: The largest has a multiprocessor to itself unless its threads hold at most so many elements.
BANDED_WORKGROUP, LIGHT_THREAD = 512, 24
#: A meeting is quicker than few workgroups with more elements than this each.
LONE_BAND = 8192
#: Up to this length, aligned columns are quicker in quads if they are narrow or the tensor large.
DEEP_COLUMN = 256

#: A meeting pays while all its workgroups run at once: up to so many quads for a multiprocessor.
#: The second is for slices that are both ragged and narrow.
MET_QUADS = (4608, 3072)
#: The same in elements, for bands that are whole sectors of 32-bit elements, and for others.
MET_BAND_SIZES = (18 << 10, 12 << 10)
MET_WORKGROUP = 256
#: Its threads hold more quads once a multiprocessor has so many threads.
MET_THREADS = 512
#: From so many slices on, four quads are enough: small meetings cost less than long threads.
MET_SLICES = 8
#: Each workgroup reads so many states of the others before that costs more than 0.5 µs.
MET_STATES = 512

#: A workgroup that reads its split twice, that split, and how many a multiprocessor holds.
REVISITING_WORKGROUP, REVISITED_BYTES, REVISITING_WAVE = 256, 32 << 10, 3
#: Loads that each of its threads has in flight.
REVISITING_UNROLL = 8
#: One wave of them beats two dispatches up to so many times the bytes of a large tensor.
REVISITED_FACTOR = 3
#: Relays beat a dispatch that merges up to so many slices: of 32 bits, and narrower ones.
RELAYED_SLICES = (100, 320)

#: Each thread merges this many splits by itself. More are merged by the whole workgroup.
FEW_SPLITS = 4
#: Workgroups that a multiprocessor holds at once.
WAVE = 2
#: More columns than this give each workgroup too many states to merge again.
APPLIED_COLUMNS = 16
#: Of a pass that merges splits and applies them.
APPLYING_WORKGROUP = 256
#: Quads for a thread of the flat pass, if a multiprocessor still gets so many threads.
FLAT_QUADS, FLAT_THREADS = 4, 512


@dataclass(frozen=True)
class NormalizeTunables:
    variant: str = tunable(
        "auto", "short", "staged", "resident", "two-pass", "flat", "banded", "met", "revisited"
    )
    #: See `Access`.
    loads: str = tunable("auto", "quads", "strided")
    workgroup_size: int = tunable(128, 64, 256, 512)
    #: Quads that a thread holds, unless the slice needs more.
    items: int = tunable(8, 2, 4, 16)
    #: Neighbouring bytes that a workgroup reads together.
    line_bytes: int = tunable(128, 64, 256, 512)
