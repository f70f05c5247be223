#!/bin/sh
# The `check` of the server's archive. It sets up the archive's own Node and libraries, and starts check-server.ts.
set -e
cd "$(dirname "$0")"

# Some hosts mount NVIDIA's driver here, where neither the linker nor the loaders look.
nvidia=/usr/local/nvidia
export PATH="$PWD/bin:$PATH"
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$nvidia/lib64:$nvidia/lib:$PWD/lib"
export XDG_DATA_DIRS="${XDG_DATA_DIRS:-/usr/local/share:/usr/share}:/etc:$nvidia/share"
vendors=glvnd/egl_vendor.d
export __EGL_VENDOR_LIBRARY_DIRS="${__EGL_VENDOR_LIBRARY_DIRS:-/etc/$vendors:/usr/share/$vendors:$nvidia/share/$vendors}"

# Caches stay in this folder, so deleting it leaves nothing behind.
export XDG_CACHE_HOME="$PWD/.cache"
export XDG_RUNTIME_DIR="$XDG_CACHE_HOME" TMPDIR="$XDG_CACHE_HOME"
mkdir -p "$XDG_CACHE_HOME"

exec node --import tsx scripts/check-server.ts "$@"
