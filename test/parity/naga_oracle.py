"""Compiles a JSON list of WGSL modules with wgpu, whose compiler is Firefox's, and prints each one's error or null."""

import json
import sys
from pathlib import Path

import wgpu

device = wgpu.gpu.request_adapter_sync().request_device_sync()


def error_of(source):
    try:
        device.create_shader_module(code=source)
    except wgpu.GPUError as error:
        return str(error)
    return None


print(json.dumps([error_of(source) for source in json.loads(Path(sys.argv[1]).read_text())]))
