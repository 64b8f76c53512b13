#!/bin/sh
# On Linux, wgpu needs the Vulkan loader and a driver. Mesa's includes one that runs on the CPU.
set -eu
[ "$(uname -s)" = Linux ] || exit 0

has_driver() {
  [ -n "${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-}" ] && return 0
  for manifest in /usr/share/vulkan/icd.d/*.json /usr/local/share/vulkan/icd.d/*.json \
    /etc/vulkan/icd.d/*.json; do
    [ -e "$manifest" ] && return 0
  done
  return 1
}
has_loader() { PATH="$PATH:/sbin:/usr/sbin" ldconfig -p 2>/dev/null | grep -q 'libvulkan\.so\.1'; }

has_driver && has_loader && exit 0

if ! command -v apt-get >/dev/null; then
  echo "No Vulkan driver was found. Install your GPU's, or Mesa's with the Vulkan loader" \
    "(Fedora: mesa-vulkan-drivers vulkan-loader; Arch: vulkan-swrast vulkan-icd-loader)." >&2
  exit 0
fi
echo "No Vulkan driver was found: installing mesa-vulkan-drivers and libvulkan1." >&2
sh "$(dirname "$0")/apt-install.sh" mesa-vulkan-drivers libvulkan1 ||
  echo "That failed. Install them as root; until then only OpenGL adapters can be used." >&2
