"""The workloads in eager PyTorch, in f32, with its fused attention and AdamW. pytorch.ts calls Contender's methods."""

import base64
import json
import sys

import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def decode(text, shape):
    return torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.float32).reshape(shape).to(DEVICE, copy=True)


class Contender:
    def describe(self):
        place = torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} CPU threads"
        return f"PyTorch {torch.__version__} on {place}"

    def load_model(self, tensors, model, adamw, rows, length):
        self.model, self.shape = model, (rows, length)
        self.weights = {name: decode(text, shape).requires_grad_() for name, text, shape in tensors}
        groups = [
            {"params": [weight for weight in self.weights.values() if weight.dim() == axes], "weight_decay": decay}
            for axes, decay in [(2, adamw["weightDecay"]), (1, 0)]
        ]
        betas = (adamw["beta1"], adamw["beta2"])
        self.optimizer = torch.optim.AdamW(groups, lr=adamw["lr"], betas=betas, eps=adamw["epsilon"], fused=True)
        pairs = model["width"] // model["heads"] // 2
        rates = model["ropeTheta"] ** (-torch.arange(pairs, dtype=torch.float64) / pairs)
        angles = torch.arange(length)[:, None] * rates
        self.cos, self.sin = (wave.float().to(DEVICE) for wave in (angles.cos(), angles.sin()))

    def norm(self, x, gain):
        return F.rms_norm(x, gain.shape, gain, self.model["normEpsilon"])

    def rope(self, x):
        a, b = x.chunk(2, -1)
        return torch.cat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], -1)

    def block(self, x, layer):
        def weight(name):
            return self.weights[f"model.layers.{layer}.{name}.weight"]

        y = self.norm(x, weight("input_layernorm"))
        query, key, value = (
            F.linear(y, weight(f"self_attn.{name}_proj")).unflatten(-1, (self.model["heads"], -1)).transpose(1, 2)
            for name in "qkv"
        )
        attended = F.scaled_dot_product_attention(self.rope(query), self.rope(key), value, is_causal=True)
        x = x + F.linear(attended.transpose(1, 2).flatten(2), weight("self_attn.o_proj"))
        y = self.norm(x, weight("post_attention_layernorm"))
        gated = F.silu(F.linear(y, weight("mlp.gate_proj"))) * F.linear(y, weight("mlp.up_proj"))
        return x + F.linear(gated, weight("mlp.down_proj"))

    def step(self, inputs, targets):
        embedding = self.weights["model.embed_tokens.weight"]
        x = F.embedding(torch.tensor(inputs, device=DEVICE).reshape(self.shape), embedding)
        for layer in range(self.model["layers"]):
            x = self.block(x, layer)
        logits = F.linear(self.norm(x, self.weights["model.norm.weight"]), embedding)
        loss = F.cross_entropy(logits.flatten(0, 1), torch.tensor(targets, device=DEVICE))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return str(loss.item())  # JSON has no NaN.

    def load_operands(self, size, a, b):
        self.a, self.b = decode(a, (size, size)), decode(b, (size, size))

    def multiply(self, form):
        self.result = (self.a.T if form[0] == "T" else self.a) @ (self.b.T if form[1] == "T" else self.b)
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    def read(self):
        return self.result.flatten().tolist()


contender = Contender()
for line in sys.stdin:
    method, args = json.loads(line)
    print(json.dumps(getattr(contender, method)(**args)), flush=True)
