"""transformers' side of families.test.ts and real-models.test.ts."""

from copy import deepcopy

import torch
from oracle import load, logits, logits_of, serve
from safetensors.torch import load_file, save_file
from tiny_models import CHATML, CONFIGS, adapted_logits, new_tokenizer, slow_decays, write_adapter, write_model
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


def write_multimodal_qwen(folder, adapters, ids):
    """A checkpoint like the published ones, and an adapter for each folder's targets. Gives the logits of each."""
    from peft import LoraConfig, get_peft_model
    from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration

    text = {**CONFIGS["qwen3_5"], "tie_word_embeddings": True}
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 32}
    torch.manual_seed(0)
    config = Qwen3_5Config(text_config=text, vision_config=vision, tie_word_embeddings=True)
    model = Qwen3_5ForConditionalGeneration(config).eval()
    slow_decays(model)
    model.save_pretrained(folder)
    new_tokenizer(CHATML).save_pretrained(folder)
    weights = f"{folder}/model.safetensors"
    save_file({**load_file(weights), "mtp.norm.weight": torch.ones(32)}, weights, {"format": "pt"})
    found = [logits_of(model, ids)]
    for adapter, targets in adapters.items():
        adapted = get_peft_model(deepcopy(model), LoraConfig(task_type="CAUSAL_LM", r=4, target_modules=targets))
        for name, parameter in adapted.named_parameters():
            if "lora_B" in name:
                parameter.data.normal_(std=0.1)
        adapted.save_pretrained(adapter)
        found.append(logits_of(adapted, ids))
    return found


def dpo_loss(base, adapter, prompt, *answers):
    """Of one pair of chats, with a beta of 0.1."""
    from peft import PeftModel

    tokenizer, model = AutoTokenizer.from_pretrained(base), PeftModel.from_pretrained(load(base), adapter)
    start = len(tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"])

    def log_prob(answer):
        ids = tokenizer.apply_chat_template(prompt + answer, return_tensors="pt")["input_ids"]
        predicted = model(input_ids=ids).logits[0, start - 1 : -1].log_softmax(-1)
        return predicted.gather(1, ids[0, start:, None]).sum().item()

    chosen, rejected = map(log_prob, answers)
    with model.disable_adapter():
        base_chosen, base_rejected = map(log_prob, answers)
    margin = (chosen - base_chosen) - (rejected - base_rejected)
    return -torch.nn.functional.logsigmoid(torch.tensor(0.1 * margin)).item()


serve(
    write_multimodal_qwen,
    write_model,
    write_adapter,
    logits,
    adapted_logits,
    gradients,
    greedy_ids,
    greedy_text,
    dpo_loss,
)
