"""Reads our file with the safetensors library, and writes its "F32" tensor again as PyTorch casts it to each type."""

import json
import sys

import torch
from safetensors.torch import load_file, save_file

ours = load_file(sys.argv[1])
types = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
theirs = {name: ours["F32"].to(dtype) for name, dtype in types.items()}
save_file({**theirs, "mask": torch.ones(3, dtype=torch.bool)}, sys.argv[2], {"format": "pt"})
print(json.dumps({name: ours[name].dtype == cast.dtype and ours[name].equal(cast) for name, cast in theirs.items()}))
