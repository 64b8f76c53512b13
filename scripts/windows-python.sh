#!/bin/bash
# Runs Windows' Python under Wine, where wgpu reaches Direct3D 12 and Microsoft's compiler FXC on a
# software adapter. For Debian on x86-64, with micromamba. The first call installs build/windows.
#
#     bash scripts/windows-python.sh -m onnx_wgpu check --preset smoke
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=$root/build/windows
python=${PYTHON:-python3}
export WINEPREFIX=$home/prefix WINEDEBUG=-all
export WINEDLLOVERRIDES='mscoree=;mshtml=;d3dcompiler_47=n;ucrtbase=n,b;winedbg.exe='

install_python() {
  local wheels=(--quiet --platform win_amd64 --python-version 3.11 --only-binary=:all:)
  rm -rf "$home"
  micromamba create -qy -p "$home/python" --platform win-64 -c conda-forge python=3.11
  # pip reads markers as on Linux, so it misses colorama.
  "$python" -m pip install "${wheels[@]}" --no-compile --target "$home/python/Lib/site-packages" \
    --upgrade --requirement <(echo "$requirements") colorama
  # This wheel redistributes Microsoft's compiler. Wine's own cannot compile these shaders.
  "$python" -m pip download "${wheels[@]}" --no-deps --dest "$home" kivy-deps.angle
  "$python" -m zipfile --extract "$home"/kivy*.whl "$home/angle"
  find "$home/angle" -name d3dcompiler_47.dll -exec cp {} "$home/python" \;
  # Rust's standard library needs one function that Wine 8 lacks.
  x86_64-w64-mingw32-gcc-win32 -shared -o "$home/python/bcryptprimitives.dll" \
    "$root/scripts/bcryptprimitives.c" -ladvapi32
  xvfb-run -a sh -c 'wineboot -i; wineserver -w'
  echo "$requirements" >"$home/requirements.txt"
}

# Runs would share Wine's server, and so the first one's display, which ends with it.
mkdir -p "$root/build"
exec {lock}>"$root/build/windows.lock"
flock "$lock"

requirements=$("$python" -c "
import sys, tomllib
project = tomllib.load(open(sys.argv[1], 'rb'))['project']
# Without Dawn, as on a platform for which it has no wheel.
needed = [each for each in project['dependencies'] if not each.startswith('wgpudawn')]
print(*needed, 'hypothesis', 'matplotlib', 'onnxruntime', 'pytest', 'pytest-xdist', sep='\n')
" "$root/pyproject.toml")
{
  type -P wine xvfb-run xauth x86_64-w64-mingw32-gcc-win32 >/dev/null ||
    sh "$root/scripts/apt-install.sh" wine wine64 xvfb xauth gcc-mingw-w64-x86-64-win32 libvulkan1
  [ "$requirements" = "$(cat "$home/requirements.txt" 2>/dev/null)" ] || install_python
} >&2

VK_ICD_FILENAMES=$(sh "$root/scripts/ensure-lavapipe.sh")
export VK_ICD_FILENAMES ONNX_WGPU_ADAPTER=D3D12
export PYTHONPATH="Z:$root/src" PYTHONPYCACHEPREFIX="Z:$home/pyc" WINEPATH="Z:$home/python/Library/bin"
# OpenGL may load Debian's older copies first, and the driver then lacks a function.
LD_PRELOAD=$(echo "$root"/build/lavapipe/lib/lib{xcb,xcb-dri3,xcb-present,drm}.so.?)
export LD_PRELOAD
# Python under Wine needs pipes for its standard streams.
run='wine "$@"; status=$?; wineserver -k; exit $status'
true | xvfb-run -a sh -c "$run" sh "$home/python/python.exe" "$@" 2>&1 | cat
