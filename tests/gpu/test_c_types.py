from types import SimpleNamespace

import cffi
import pytest

from onnx_wgpu.gpu.c_types import parse_types_quickly

HEADER = """typedef struct Point { int x; } Point; typedef struct Opaque *Handle;
    typedef enum { A, B } Kind; typedef void (*Callback)(Kind, Handle); typedef Point Other;"""


@pytest.mark.parametrize(
    "name",
    ["Point *", "Handle[]", "struct Point", "Callback", "void(*)(Other const *, Kind)", "char []"],
)
def test_a_type_is_the_one_that_cffi_would_give(name):
    ffi = cffi.FFI()
    ffi.cdef(HEADER)
    wanted = ffi.typeof(f" {name}")  # cffi remembers each spelling.
    parse_types_quickly(ffi)
    assert ffi.typeof(name) is wanted


def test_another_cffi_goes_on_in_its_own_way():
    parse_types_quickly(SimpleNamespace())
    parse_types_quickly(SimpleNamespace(_parser=object()))
    ffi = SimpleNamespace(_parser=SimpleNamespace(parse_type=lambda text, depth=0: (text, depth)))
    parse_types_quickly(ffi)
    assert ffi._parser.parse_type("int") == ("int", 0)
    assert ffi._parser.parse_type("int", depth=1) == ("int", 1)
