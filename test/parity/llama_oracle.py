"""PyTorch's side of the Llama tests: python llama_oracle.py COMMAND ARGUMENT... prints JSON."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM, get_scheduler


def train(folder, options):
    """Writes a random model and tokens, and trains on them in order, as `options` say."""
    o = json.loads(options)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=301,
        hidden_size=48,
        intermediate_size=100,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
        tie_word_embeddings=True,
    )
    model = LlamaForCausalLM(config)
    model.save_pretrained(f"{folder}/model")
    rows, length = o["batchSize"] * o["gradAccum"], o["seqLen"]
    tokens = (torch.rand(o["maxSteps"] * rows * length + 1) ** 4 * 301).long()
    tokens.numpy().astype("uint16").tofile(f"{folder}/tokens.bin")
    windows = tokens.unfold(0, length + 1, length)

    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": o["weightDecay"]},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=o["lr"], betas=(o["adamBeta1"], o["adamBeta2"]), eps=o["adamEps"])
    schedule = get_scheduler(o["schedule"], optimizer, o["warmupSteps"], o["maxSteps"])
    losses, norms = [], []
    for batch in windows.split(rows):
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), o["gradClip"]).item())
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(f"{folder}/trained")
    return {"losses": losses, "norms": norms}


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model


def logits(ids, *folders):
    return [load(folder)(torch.tensor([json.loads(ids)])).logits.flatten().tolist() for folder in folders]


def greedy(count, prompt, *folders):
    texts = []
    for folder in folders:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = load(folder).generate(**inputs, do_sample=False, max_new_tokens=int(count))[0]
        before, after = (tokenizer.decode(part, skip_special_tokens=True) for part in (inputs.input_ids[0], ids))
        texts.append(after[len(before) :])
    return texts


print(json.dumps({"train": train, "logits": logits, "greedy": greedy}[sys.argv[1]](*sys.argv[2:])))
