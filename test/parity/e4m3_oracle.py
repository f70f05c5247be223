"""Rounds numbers to PyTorch's float8_e4m3fn, and prints their bytes and the values that those stand for."""

import json
import sys

import torch

rounded = torch.tensor(json.loads(sys.argv[1]), dtype=torch.float32).to(torch.float8_e4m3fn)
print(json.dumps({"bytes": rounded.view(torch.uint8).tolist(), "values": rounded.float().tolist()}))
