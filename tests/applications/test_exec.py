"""`onnx-wgpu exec` covers the program, however it is named, and all that it starts."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest

import onnx_wgpu as ow

ROOT, SOURCE = Path(__file__).parents[2], Path(ow.__file__).parents[1]
OURS, THEIRS = "WebGpuExecutionProvider", "CPUExecutionProvider"
MODELS = {
    "relu": "g(float[2] x) => (float[2] y) { y = Relu(x) }",
    "square": "g(float[2] x) => (float y) { y = MatMul(x, x) }",
    "classical": "g(float[2] x) => (float[2] y) { y = ai.onnx.ml.Binarizer(x) }",
}
APP = """
import signal, sys, onnxruntime, neighbour
session = onnxruntime.InferenceSession(sys.argv[1])
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
print(__name__, session.get_providers()[0], sys.argv[2:])
if "missing" in sys.argv:
    open("missing")
sys.exit(7)
"""
#: Says whose a session would be, without the time that opening one takes.
WHOSE = "import onnxruntime; print(onnxruntime.get_available_providers()[0])"
not_on_windows = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such thing")


@pytest.fixture
def execute(tmp_path, monkeypatch):
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, [SOURCE, *inherited])))
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)
    Path("neighbour.py").touch()
    Path("whose.py").write_text(WHOSE)
    for name, text in MODELS.items():
        header = '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 1]>'
        onnx.save(onnx.parser.parse_model(header + text), f"{name}.onnx")

    def run(*arguments):
        command = [sys.executable, "-m", "onnx_wgpu", "exec", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    return run


def words_of(done):
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"], ["-c", APP]])
def test_arguments_and_the_exit_code_are_the_programs(execute, program):
    done = execute(*program, "relu.onnx", "--help", "-m", "--", "--fallback", 'a "b" $c')
    assert done.stdout == f"""__main__ {OURS} ['--help', '-m', '--', '--fallback', 'a "b" $c']\n"""
    assert done.returncode == 7


def test_a_command_is_found_on_the_path(execute, tmp_path, monkeypatch):
    """Though a folder here has its name."""
    for folder in ("bin", "whose"):
        Path(folder).mkdir()
    if sys.platform == "win32":
        Path("bin/whose.bat").write_text(f'@"{sys.executable}" whose.py')
    else:
        Path("bin/whose").write_text(f"#!{sys.executable}\n{WHOSE}")
        Path("bin/whose").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert words_of(execute("whose")) == words_of(execute(sys.executable, "whose.py")) == [OURS]


def test_the_programs_errors_are_left_to_it(execute):
    done = execute("--fallback", "app.py", "classical.onnx", "missing")
    assert (done.returncode, done.stdout) == (1, f"__main__ {THEIRS} ['missing']\n")
    for words in ("Binarizer", "Traceback", "FileNotFoundError"):
        assert words in done.stderr


@pytest.mark.parametrize("program", ["absent.py", "-m absent"])
def test_a_missing_program_is_named(execute, program):
    done = execute(*program.split())
    assert done.returncode == 2
    assert "there is no" in done.stderr


WORKERS = """
import multiprocessing, sys, numpy, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

session = onnxruntime.InferenceSession("square.onnx")

def work(x):
    sessions = session, onnxruntime.InferenceSession("square.onnx")
    found = {(s.run(None, {"x": numpy.float32(x)})[0].item(), *s.get_providers()) for s in sessions}
    assert sessions[1].stats()["runs"] == 1
    return found

if __name__ == "__main__":
    work([1, 1])
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        try:
            pool.apply(work, [[1, 2, 3]])
        except InvalidArgument:
            print(*sum(pool.apply(work, [[2049, 0]]), ()))
    assert len(work([1, 1])) == 1
"""


@pytest.mark.parametrize(
    "method", ["spawn", *(pytest.param(x, marks=not_on_windows) for x in ("fork", "forkserver"))]
)
def test_workers_run_on_the_gpu_at_the_same_precision(execute, method):
    Path("workers.py").write_text(WORKERS)
    assert words_of(execute("--precision", "float16", "workers.py", method)) == [
        f"{2048.0**2}",
        OURS,
    ]


CHILDREN = """
import asyncio, os, subprocess, sys
command = [sys.executable, "whose.py"]
bare = {name: x for name, x in os.environ.items() if not name.startswith("ONNX_WGPU_EXEC")}
bare["PYTHONPATH"] = sys.argv[1]

async def start():
    await (await asyncio.create_subprocess_exec(*command, env=bare)).wait()

subprocess.run(command)
subprocess.run(command, env=bare)
subprocess.run([sys.executable, "-c", f"import subprocess; subprocess.run({command})"], env=bare)
asyncio.run(start())
os.system(subprocess.list2cmdline(command))
subprocess.run(command, env=bare | {"ONNX_WGPU_EXEC": ""})
if os.name == "posix":
    os.waitpid(os.posix_spawn(command[0], command, bare), 0)
    os.execve(command[0], command, bare)
"""


def test_children_are_covered_unless_they_are_told_otherwise(execute):
    *first, told = (found := words_of(execute("-c", CHILDREN, os.environ["PYTHONPATH"])))[:6]
    assert first + found[6:] == [OURS] * (7 if os.name == "posix" else 5)
    assert told != OURS


def test_a_child_gets_our_settings_but_no_key(execute, monkeypatch):
    monkeypatch.setenv("ONNX_WGPU_PROGRAMS_MB", "0")
    monkeypatch.setenv("ONNX_WGPU_API_KEY", "made up")
    code = """if True:
        import os, subprocess, sys
        bare = {name: x for name, x in os.environ.items() if not name.startswith("ONNX_WGPU")}
        subprocess.run([sys.executable, "-c", "import os; print(*os.environ)"], env=bare)"""
    names = words_of(execute("-c", code))
    assert ("ONNX_WGPU_PROGRAMS_MB" in names, "ONNX_WGPU_API_KEY" in names) == (True, False)


def test_a_child_without_onnx_runtime_imports_nothing_and_keeps_its_sitecustomize(
    execute, monkeypatch
):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("mine = True")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"), prepend=os.pathsep)
    code = "import sys, sitecustomize; print(sitecustomize.mine, *sys.modules, *sys.path)"
    ours, plain = (
        words_of(execute("-c", code)),
        subprocess.check_output([sys.executable, "-c", code], text=True),
    )
    assert set(ours) - {"__future__"} == set(plain.split()) - {"__future__"}


@pytest.fixture
def other_python(tmp_path):
    """It has ONNX Runtime, but not this package. Gives its command and its site-packages."""
    venv.create(home := tmp_path / "other", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    homes = (Path(find_spec(name).origin).parents[1] for name in ("onnxruntime", "numpy"))
    (site / "a.pth").write_text("\n".join(map(str, homes)))
    return str(home / "bin" / "python"), site


@not_on_windows
def test_an_installed_package_reaches_an_isolated_python(execute, other_python):
    python, site = other_python
    (site / "b.pth").write_text(str(SOURCE))
    shutil.copy(ROOT / "scripts" / "onnx_wgpu_exec.pth", site)
    assert words_of(execute(python, "-I", "whose.py")) == [OURS]
    assert OURS not in subprocess.check_output([python, "-I", "whose.py"], text=True)


@not_on_windows
def test_a_python_without_the_package_says_so(execute, other_python):
    code = f"import os; os.execve({other_python[0]!r}, [{other_python[0]!r}, 'whose.py'], {{}})"
    refused, left = execute("-c", code), execute("--fallback", "-c", code)
    assert (refused.returncode, left.returncode) == (1, 0)
    assert "install it there" in refused.stderr
    assert "leaves its models" in left.stderr


def test_killing_the_command_ends_the_program(execute):
    code = "import time; print(flush=True); time.sleep(60)"
    command = [sys.executable, "-m", "onnx_wgpu", "exec", "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
        began = time.monotonic()
        process.stdout.read()
    assert time.monotonic() - began < 30
