"""transformers' side of families.test.ts and real-models.test.ts."""

import torch
from oracle import load, logits, serve
from tiny_models import write_model
from transformers import AutoTokenizer


def gradients(folder, ids):
    """Of the mean cross-entropy, by name."""
    model, tokens = load(folder), torch.tensor([ids])
    model(input_ids=tokens, labels=tokens).loss.backward()
    return {name: parameter.grad.flatten().tolist() for name, parameter in model.named_parameters()}


def greedy_ids(folder, ids, count, penalty=1.0):
    tokens = torch.tensor([ids])
    seen = torch.ones_like(tokens)  # Or else the pad id would be taken for padding.
    settings = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None, "repetition_penalty": penalty}
    made = load(folder).generate(tokens, attention_mask=seen, **settings)
    return made[0, len(ids) :].tolist()


def greedy_text(folder, prompt, count):
    """`prompt` is text or messages."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if isinstance(prompt, str):
        inputs = tokenizer(prompt, return_tensors="pt")
    else:
        inputs = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")
    made = load(folder).generate(**inputs, do_sample=False, max_new_tokens=count)
    return tokenizer.decode(made[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


serve(write_model, logits, gradients, greedy_ids, greedy_text)
