"""transformers' side of families.test.ts and real-models.test.ts."""

import torch
from oracle import load, logits, serve
from tiny_models import adapted_logits, write_adapter, write_model
from transformers import AutoTokenizer


def gradients(folder, pairs):
    """Each answer's log-probability after its prompt, and by name the gradients of their sum. Each runs alone."""
    model, sums = load(folder), []
    for prompt, answer in pairs:
        predicted = model(input_ids=torch.tensor([prompt + answer[:-1]]), use_cache=False).logits[0, len(prompt) - 1 :]
        sums.append(predicted.log_softmax(-1)[range(len(answer)), answer].sum())
    sum(sums).backward()
    found = {name: parameter.grad.flatten().tolist() for name, parameter in model.named_parameters()}
    return {"logProbs": [each.item() for each in sums], "gradients": found}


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


serve(write_model, write_adapter, logits, adapted_logits, gradients, greedy_ids, greedy_text)
