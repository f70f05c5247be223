"""Runs the lessons' PyTorch lines. A lesson's function gives them their inputs, and checks what they leave."""

import itertools
import json
import math
import sys
import tempfile
from functools import partial
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close


def execute(blocks, **given):
    names = {"torch": torch, "F": F, "nn": nn, **given}
    for block in blocks:
        exec(dedent(block), names)
    return SimpleNamespace(**names)


def surprise(logits, targets):
    return -logits.softmax(-1).gather(-1, targets[..., None]).log().mean()


def causal_attention(q, k, v):
    mask = torch.full((q.shape[-2],) * 2, -math.inf).triu(1)
    return (q @ k.mT / q.shape[-1] ** 0.5 + mask).softmax(-1) @ v


def tensors(run):
    inputs, targets = torch.randn(2, 5)
    s = run(w=torch.tensor(2.0, requires_grad=True), inputs=inputs, targets=targets)
    assert s.c.tolist() == [[11, 22, 33], [14, 25, 36]]
    assert_close(s.x.grad, s.x.sin() + s.x * s.x.cos())
    assert_close(s.w, 2 - 0.1 * (2 * (2 * inputs - targets) * inputs).mean())


def autograd(run):
    s = run(x=torch.randn(5, requires_grad=True), dy=torch.randn(5))
    assert_close(s.dx, s.dy * s.x.cos())
    assert_close(s.Cube.apply(s.x), s.x**3)


def kernel(run):
    x = torch.randn(3, 7) / 100
    s = run(x=x, width=7)
    assert_close(s.y, x / (1 + (-x).exp()))
    assert_close(s.normed, x / ((x * x).mean(1, keepdim=True) + 1e-5).sqrt())


def matmul(run):
    s = run(a=torch.randn(3, 5), b=torch.randn(5, 7))
    assert_close(s.c, (s.a[:, :, None] * s.b).sum(1))


def tokenizers(run):
    s = run(book="whale ho, a whale! " * 9)
    assert s.ids.tolist() == [119, 104, 97, 108, 101]
    assert s.pieces == ["whale"]


def attention(run):
    q, k, v = torch.randn(3, 7, 5)
    s = run(q=q, k=k, v=v)
    powers = (q @ k.T).exp()
    assert_close(s.mixed, powers / powers.sum(1, keepdim=True) @ v)
    assert_close(s.out, causal_attention(q, k, v))


def transformer(run):
    text = torch.randint(11, (3, 9))
    sizes = {"vocabulary": 11, "width": 12, "context": 8, "batch": 3, "heads": 2}
    # The lines make their layers one by one, so the optimizer's `model` is whichever they made.
    layers = nn.ModuleList()

    def collect(layer, name, parameter):
        layers.append(layer)

    with nn.modules.module.register_module_parameter_registration_hook(collect):
        s = run(**sizes, ids=text[:, :-1], targets=text[:, 1:], model=layers)
    assert s.logits.shape == (3, 8, 11)
    assert_close(s.loss, surprise(s.logits, s.targets))
    by_head = zip(*(layer(s.x).chunk(2, -1) for layer in (s.query, s.key, s.value)), strict=True)
    assert_close(s.attention(s.x), s.out(torch.cat([causal_attention(*head) for head in by_head], -1)))
    for parameter in layers.parameters():
        assert parameter.grad is None
        assert s.optimizer.state[parameter]["exp_avg_sq"].any()


def pretraining(run):
    model = nn.Embedding(256, 256)
    windows, held_out = torch.randint(256, (2, 4, 33))
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    s = run(model=model, windows=windows, held_out=held_out, optimizer=optimizer, temperature=1e-6)
    assert_close(s.loss, surprise(model(windows[:, :-1]), windows[:, 1:]))
    assert [s.rate(step) for step in (0, 20, 40, 110, 180)] == [0, 0.5, 1, 0.5, 0]
    assert s.scheduler.get_last_lr() == [1 / 40]
    assert s.token == s.logits[0, -1].argmax()
    assert_close(s.perplexity, surprise(model(held_out[:, :-1]), held_out[:, 1:]).exp())
    assert not s.validation_loss.requires_grad


def sft(run):
    layer, x = nn.Linear(6, 5, bias=False), torch.randn(3, 6)
    s = run(ids=torch.randint(11, (9,)), logits=torch.randn(9, 11), prompt_length=4, model=nn.Sequential(layer))
    assert_close(s.loss, surprise(s.logits[3:-1], s.ids[4:]))
    a, b = (parameter for parameter in s.model.parameters() if parameter.requires_grad)
    assert not b.any()
    nn.init.normal_(b)
    assert_close(s.model(x), x @ layer.weight.T + 8 / 4 * x @ a.T @ b.T)


def dpo(run):
    logps = dict(zip(["chosen", "rejected", "ref_chosen", "ref_rejected"], -torch.rand(4, 5), strict=True))
    s = run(**logps, beta=0.3, logits=torch.randn(4, 11), answer=torch.randint(11, (4,)))
    assert_close(s.logp, s.logits.softmax(-1)[range(4), s.answer].prod().log())
    chosen, rejected = (0.3 * (logps[y].exp() / logps[f"ref_{y}"].exp()).log() for y in ("chosen", "rejected"))
    assert_close(s.loss, -(chosen - rejected).sigmoid().log().mean())


def grpo(run):
    rewards = torch.tensor([[1.0, 0, 0, 0], [1, 1, 1, 1]])
    ratios = torch.tensor([1.5, 1.5, 0.5, 1]).expand(2, 4)
    old = torch.full((2, 4), -2.0)
    s = run(rewards=rewards, logps=old + ratios.log(), old_logps=old, ref_logps=old, beta=0.1, epsilon=0.2)
    assert_close(s.advantages, torch.tensor([[0.75, -0.25, -0.25, -0.25], [0, 0, 0, 0]]) / 0.5001)
    assert_close(s.loss, (-ratios * s.advantages + 0.1 * (1 - ratios + ratios * ratios.log())).mean())
    assert_close(s.clipped_losses, -torch.tensor([1.2, 1.5, 0.8, 1]) * s.advantages)


def eight_gpus(run):
    """On two ranks, whose shards differ in length."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(one_rank, (run, Path(folder, "store").as_uri()), nprocs=2)


def one_rank(rank, run, store):
    torch.manual_seed(0)
    model, (inputs, targets) = nn.Embedding(11, 11), torch.randint(11, (2, 9))
    (whole,) = torch.autograd.grad(surprise(model(inputs), targets), model.weight)
    shard = [slice(0, 2), slice(2, 9)][rank]
    # torchrun would put these settings in the environment.
    with patch.object(dist, "init_process_group", partial(dist.init_process_group, "gloo", store, None, 2, rank)):
        s = run(model=model, inputs=inputs[shard], targets=targets[shard], large_model=nn.Linear(4, 6))
    assert_close(model.weight.grad, whole)
    assert s.large_model.weight.to_local().shape == (3, 4)
    dist.destroy_process_group()


def speech(run):
    tone = (2 * math.pi * 1000 * torch.arange(6400) / 16_000).sin()
    bands = torch.eye(257)[::16]  # one FFT bin for every 500 Hz
    s = run(samples=tone, bands=bands, mels=17, width=6, logits=torch.randn(4, 3), transcript=torch.tensor([1, 2]))
    assert s.log_mel[:, 20].argmax() == 2
    assert s.mixed.shape == (6, 1 + 6400 // 160)
    paths = itertools.product(range(3), repeat=4)
    right = [path for path in paths if [piece for piece, _ in itertools.groupby(path) if piece] == [1, 2]]
    assert_close(s.loss, -sum(s.logits.softmax(-1)[range(4), path].prod() for path in right).log())


if __name__ == "__main__":
    for lesson, blocks in json.loads(sys.argv[1]).items():
        torch.manual_seed(0)
        globals()[lesson.replace("-", "_")](partial(execute, blocks))
        print(f"checked {lesson}")
