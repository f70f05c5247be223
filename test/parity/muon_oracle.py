"""PyTorch's Muon beside its AdamW, with the parameters divided by their names."""

from contextlib import nullcontext
from unittest.mock import patch

import torch
from oracle import load, serve
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from tiny_models import write_model


def train(folder, out, o, exact):
    """Writes tokens.bin and trains on it in order. If `exact`, Newton-Schulz runs in f32 instead of bf16."""
    torch.manual_seed(0)
    model = load(folder).eval()
    if "loraTargets" in o:
        model = get_peft_model(model, LoraConfig(r=3, target_modules=o["loraTargets"], init_lora_weights=False)).eval()
    model.save_pretrained(f"{out}/start")
    rows, length = o["batchSize"] * o["gradAccum"], o["seqLen"]
    tokens = (torch.rand(o["maxSteps"] * rows * length + 1) ** 4 * 301).long()
    tokens.numpy().astype("uint16").tofile(f"{out}/tokens.bin")

    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    matrices = {name: p for name, p in trained.items() if p.dim() == 2}
    hidden = [p for name, p in matrices.items() if ".layers." in name or ".h." in name]
    tables = [p for p in matrices.values() if not any(p is other for other in hidden)]
    groups = [{"params": tables}, {"params": [p for p in trained.values() if p.dim() < 2], "weight_decay": 0}]
    shared = {"lr": o["lr"], "weight_decay": o["weightDecay"]}
    optimizers = [
        torch.optim.Muon(hidden, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(groups, eps=o["adamEps"], **shared),
    ]
    losses, norms = [], []
    for batch in tokens.unfold(0, length + 1, length).split(rows):
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(trained.values(), o["gradClip"]).item())
        with patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone) if exact else nullcontext():
            for optimizer in optimizers:
                optimizer.step()
        model.zero_grad()
    model.save_pretrained(f"{out}/trained")
    return {"losses": losses, "norms": norms}


def worst_gap(out, file):
    """Over all matrices, the largest distance between our result and PyTorch's, as a share of how far that moved."""
    start, theirs, ours = (load_file(f"{out}/{folder}/{file}") for folder in ("start", "trained", "run/final"))
    assert ours.keys() == theirs.keys()
    names = [name for name in theirs if theirs[name].dim() == 2]
    return max(((ours[name] - theirs[name]).norm() / (theirs[name] - start[name]).norm()).item() for name in names)


serve(write_model, train, worst_gap)
