"""transformers' and PEFT's side of vision.test.ts, from picture files and messages to logits and gradients."""

import json
from pathlib import Path

import torch
from oracle import load, serve
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from tiny_models import GEMMA, write_adapter
from transformers import AutoConfig, AutoModelForCausalLM, AutoProcessor

TOWER = {"hidden_size": 12, "intermediate_size": 22, "num_hidden_layers": 2, "num_attention_heads": 2}


def write_model(folder, outer, options):
    """A random model for the tokenizer and the processor that are in the folder already."""
    config = {
        **{"model_type": "gemma3", "mm_tokens_per_image": 9, **outer},
        "text_config": {**GEMMA, "pad_token_id": None, **options},
        # A pixel is left over at the right and at the bottom.
        "vision_config": {**TOWER, "image_size": 19, "patch_size": 3, "vision_use_head": False},
    }
    Path(folder, "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    # The projector starts at zero, which would hide the tower.
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1 or "projector" in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)


def opened(folder, adapter):
    """PEFT only warns of a missing key and ignores an unexpected one, so both are checked here."""
    model = load(folder)
    if adapter:
        model = PeftModel.from_pretrained(model, adapter, is_trainable=True)
        stored, wanted = set(load_file(f"{adapter}/adapter_model.safetensors")), set(get_peft_model_state_dict(model))
        assert stored == wanted, {"missing": wanted - stored, "unexpected": stored - wanted}
    return model.eval(), AutoProcessor.from_pretrained(folder)


def inputs_of(processor, messages, prompt=False):
    return processor.apply_chat_template(
        messages, add_generation_prompt=prompt, tokenize=True, return_dict=True, return_tensors="pt"
    )


def forward(folder, adapter, messages):
    model, processor = opened(folder, adapter)
    inputs = inputs_of(processor, messages)
    pixels = inputs["pixel_values"].permute(0, 2, 3, 1).flatten().tolist()
    return {"ids": inputs.input_ids[0].tolist(), "pixels": pixels, "logits": model(**inputs).logits.flatten().tolist()}


def gradients(folder, adapter, chats, scored, out):
    """Of the sum of the scored tokens' losses, which is returned. The names are those of a saved model."""
    model, processor = opened(folder, adapter)
    loss = 0
    for messages, flags in zip(chats, scored, strict=True):
        inputs = inputs_of(processor, messages)
        losses = torch.nn.functional.cross_entropy(
            model(**inputs).logits[0, :-1], inputs.input_ids[0, 1:], reduction="none"
        )
        loss += (losses * torch.tensor(flags[1:])).sum()
    loss.backward()
    save_file({name.replace(".default", ""): p.grad for name, p in model.named_parameters() if p.requires_grad}, out)
    return loss.item()


def greedy_text(folder, messages, count):
    model, processor = opened(folder, None)
    inputs = inputs_of(processor, messages, prompt=True)
    made = model.generate(**inputs, do_sample=False, max_new_tokens=count)
    return processor.decode(made[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)


serve(write_model, write_adapter, forward, gradients, greedy_text)
