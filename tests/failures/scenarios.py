"""Things that go wrong. Each runs as a process of its own: `python scenarios.py NAME`."""

import atexit
import ctypes
import gc
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import wgpu

import onnx_wgpu as ow
from onnx_wgpu.core.plan import Shader
from onnx_wgpu.gpu.adapters import list_adapters

X = np.arange(4096, dtype=np.float32)
USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def assert_works(device=None):
    assert np.array_equal(ow.ops.neg(ow.asarray(X, device=device)), -X)


def host_bytes():
    """This process's address space, and how much of it is resident."""
    pages = Path("/proc/self/statm").read_text().split()[:2]
    return [int(count) * resource.getpagesize() for count in pages]


def negating_session(device=None):
    text = '<ir_version: 10, opset_import: ["": 18]> g (float[N] x) => (float[N] y) { y = Neg(x) }'
    return ow.InferenceSession(onnx.parser.parse_model(text), device=device)


@scenario
def out_of_memory():
    """A software adapter's memory is the process's own, so a limit on that stands in for a GPU."""
    device, held = ow.Device("llvmpipe"), []
    row = ow.asarray(X, device=device)
    assert_works(device)
    ow.ops.expand(row, [256, 4096])
    device.executor.release_idle()
    limit = host_bytes()[0] + (480 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    with pytest.raises(ow.DeviceError, match="out of GPU memory"):
        held.extend(ow.ops.expand(row, [16384, 4096]) for _ in range(8))
    assert held
    assert_works(device)
    held.clear()
    # The idle buffer is of another size, and has to make room.
    assert ow.ops.expand(row, [18432, 4096]).shape == (18432, 4096)
    assert_works(device)


@scenario
def too_large():
    device = ow.Device(baseline=True)
    assert_works(device)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(ow.DeviceError, match="largest buffer"):
        ow.asarray(np.broadcast_to(np.ones((), ">f4"), [1 << 28]), device=device)
    with pytest.raises(ow.Error, match="bytes"):
        ow.ops.tile(ow.asarray(X, device=device), [1 << 15])
    with pytest.raises(ow.UnsupportedError, match="elements"):
        ow.ops.expand(ow.asarray(X, device=device), [1 << 20, 1])
    with pytest.raises(ow.UnsupportedError, match="elements"):
        ow.asarray(np.broadcast_to(X, [1 << 20, 4096]), device=device)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * before
    assert_works(device)


def uses_of(device):
    x, session = ow.asarray(X, device=device), negating_session(device)
    pending = ow.ops.neg(x)
    return [
        pending.numpy,
        pending.to_buffer,
        device.synchronize,
        lambda: ow.ops.neg(x).numpy(),
        lambda: ow.ops.abs(x),
        lambda: ow.asarray(np.tile(X, 3), device=device),
        lambda: session.run(None, {"x": X}),
    ]


@scenario
def closed_device():
    device = ow.default_device()
    uses = uses_of(device)
    device.close()
    device.close()
    for use in uses:
        with pytest.raises(ow.DeviceError, match="closed"):
            use()
    assert_works()


@scenario
def destroyed_device():
    """Each use takes its turn at being the first to meet the loss."""
    adapter = ow.default_device().wgpu_device.adapter
    for first in range(8):
        own = adapter.request_device_sync()
        device = ow.Device.from_wgpu(own)
        uses = uses_of(device)
        own.destroy()
        for use in uses[first:]:
            with pytest.raises(ow.DeviceError, match="lost"):
                use()
        device.close()
    with pytest.raises(ow.DeviceError, match="lost"):
        ow.Device.from_wgpu(own)
    assert_works()


@scenario
def another_device():
    other = ow.Device()
    here, there = ow.asarray(X), ow.asarray(X, device=other)
    ow.ops.add(here, here)
    with pytest.raises(ow.InvalidArgumentError, match="different devices"):
        ow.ops.add(here, there)
    with pytest.raises(ow.InvalidArgumentError, match="this device"):
        ow.Tensor.from_buffer(there.to_buffer(), X.shape, X.dtype)
    assert np.array_equal(ow.ops.add(ow.asarray(here, device=other), there), 2 * X)


@scenario
def destroyed_buffer():
    own = ow.default_device().wgpu_device
    buffer = own.create_buffer_with_data(data=X, usage=USAGE)
    wrapped, exported = ow.Tensor.from_buffer(buffer, X.shape, X.dtype), ow.ops.neg(X)
    ow.ops.neg(exported)
    handles = [buffer, exported.to_buffer()]
    results = [ow.ops.neg(wrapped), ow.ops.neg(exported), ow.ops.abs(X)]
    for handle, tensor in zip(handles, (wrapped, exported), strict=True):
        handle.destroy()
        for use in (ow.Tensor.numpy, ow.ops.neg):
            with pytest.raises(ow.DeviceError, match="destroyed"):
                use(tensor)
    assert np.array_equal(results, [-X, X, X])

    unpadded = own.create_buffer_with_data(data=X[:3], usage=USAGE)
    copied = ow.Tensor.from_buffer(unpadded, [3], X.dtype)
    unpadded.destroy()
    with pytest.raises(ow.DeviceError, match="destroyed"):
        ow.Tensor.from_buffer(unpadded, [3], X.dtype)
    assert np.array_equal(copied, X[:3])
    del wrapped, exported, tensor
    for _ in range(4):
        assert_works()


@scenario
def dropped_while_pending():
    """Each input dies with its dispatch still in the open batch, and the next upload follows."""
    results = [ow.ops.neg(ow.ops.neg(X + step)) for step in range(200)]
    kept = results.pop().to_buffer()
    ow.default_device().executor.release_idle()
    results += [ow.ops.neg(-X - step) for step in range(199, 220)]
    assert np.array_equal(results, X + np.arange(220)[:, None])
    assert np.array_equal(ow.Tensor.from_buffer(kept, X.shape, X.dtype), X + 199)


@scenario
def dropped_in_a_cycle():
    cycle = [ow.asarray(X)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert_works()


@scenario
def varying_shapes():
    """More shapes than any cache holds. Memory may grow until the caches are full, not after."""
    calls, device = int(os.environ.get("VARYING_CALLS", "12000")), ow.default_device()
    marks = []
    for call in range(calls):
        size = 65 + call // 2 % 4000
        result = ow.ops.neg(X[:size].reshape(-1, *[1] * (call // 8000 % 16)))
        if call % 1000 == 999:
            assert np.array_equal(result.numpy().ravel(), -X[:size])
            gc.collect()
            marks.append((host_bytes()[1], device.executor.memory.allocated_bytes))
    (host, gpu), (last_host, last_gpu) = marks[8], marks[-1]
    print(f"host: {host} to {last_host} bytes; GPU: {gpu} to {last_gpu}")
    assert last_host < host + (8 << 20)
    assert last_gpu < gpu + (8 << 20)


@scenario
def eight_threads():
    sys.setswitchinterval(1e-5)
    session = negating_session()

    def work(thread):
        for step in range(15):
            x = X[: 100 + 37 * thread + step % 5] + thread
            (y,) = session.run(None, {"x": ow.ops.add(x, x)}, on_device=step % 2 == 0)
            assert np.array_equal(ow.ops.neg(y), 2 * x)
            # One thread's bad index must not fail another's result.
            picked = ow.ops.gather(x, ow.asarray(np.full(80, 5000 if thread == 0 else 7)))
            if thread == 0:
                with pytest.raises(ow.InvalidArgumentError):
                    picked.numpy()
            else:
                assert np.all(picked.numpy() == x[7])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


@scenario
def forked():
    uses = [*uses_of(ow.default_device()), ow.Device, ow.default_device().close, assert_works]

    def child():
        for use in uses:
            with pytest.raises(ow.DeviceError, match="spawn"):
                use()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert np.array_equal(uses[0](), -X)


@scenario
def interrupted_while_waiting():
    ones = ow.asarray(np.ones((512, 512), np.float32))
    ow.ops.matmul(ones, ones).numpy()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    products = [ow.ops.matmul(ones, ones) for _ in range(4)]
    ow.default_device().executor.flush()

    def wait_for_ever():
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        products[-1].numpy()
        signal.pause()

    with pytest.raises(KeyboardInterrupt):
        wait_for_ever()
    gc.collect()
    assert np.all(np.array(products) == 512)
    assert_works()


def start_compiling(device):
    source = "@compute @workgroup_size({}) fn main() {{}}"
    for size in range(1, 200):
        device.executor.pipelines.prepare(Shader("idle", source.format(size), ()), urgent=size < 50)


@scenario
def leaving_while_shaders_compile():
    """By `close`, by a fork and by exiting."""
    closed = ow.Device()
    start_compiling(closed)
    closed.close()
    start_compiling(ow.default_device())
    forked()
    start_compiling(ow.Device())


def exits_soon(pid, code=0):
    for _ in range(300):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status) == code
        time.sleep(0.05)
    os.kill(pid, signal.SIGKILL)
    return False


@scenario
def forked_children_exit():
    """They never use the GPU, but finalize all that the parent holds, busy threads included."""
    held = uses_of(ow.default_device()), ow.ops.neg(X).to_buffer(), uses_of(ow.Device())
    for collects in (False, True) * 2:
        if not (pid := os.fork()):
            if collects:
                del held
                gc.collect()
            sys.exit()
        assert exits_soon(pid)
        if collects:
            start_compiling(ow.Device())
    assert np.array_equal(held[0][0](), -X)


@scenario
def forked_children_skip_the_drivers_exit_handlers():
    """One that never returns stands in for NVIDIA's."""
    assert_works()
    libc, (output, pipe) = ctypes.CDLL(None), os.pipe()
    libc["__cxa_atexit"](libc.pause, None, None)
    if not (pid := os.fork()):
        os.dup2(pipe, 1)
        atexit.register(print, "Python")
        libc.printf(b"C")
        sys.exit(3)
    is_right = exits_soon(pid, 3) and set(os.read(output, 99)) == set(b"Python\nC")
    os._exit(0 if is_right else 1)


@scenario
def forked_while_the_device_opens():
    """The Vulkan loader holds a lock while it loads the drivers, and takes it again at exit."""
    with pytest.raises(ow.InvalidArgumentError):
        ow.InferenceSession(b"")
    deadline = time.monotonic() + 20
    while not has_loaded("libvulkan_") and time.monotonic() < deadline:
        time.sleep(0.001)
    if not (pid := os.fork()):
        with pytest.raises(ow.DeviceError, match="spawn"):
            assert_works()
        sys.exit()
    assert exits_soon(pid)
    assert_works()


def has_loaded(library):
    return library in Path("/proc/self/maps").read_text()


@scenario
def opengl_comes_last():
    """Mesa's driver would crash a Triton that is imported after it. A stand-in says when it is."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "triton.py").write_text(
            "import __main__\nis_late = __main__.has_loaded('libEGL')"
        )
        sys.path.insert(0, folder)
        vulkan = ow.Device("Vulkan", engine="wgpu")
        assert_works(vulkan)
        assert not has_loaded("libEGL")
        assert "triton" not in sys.modules
        for index, adapter in enumerate(list_adapters()):
            device = ow.Device(index, engine="wgpu")
            assert device.executor.adapter == adapter
            assert_works(device)
        assert not sys.modules["triton"].is_late
        assert_works(vulkan)


@scenario
def leaving_while_the_device_opens():
    with pytest.raises(ow.InvalidArgumentError):
        ow.InferenceSession(b"")


if __name__ == "__main__":
    SCENARIOS[sys.argv[1]]()
