"""PEFT's side of peft.test.ts."""

from oracle import load, logits, logits_of, serve
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import load_file
from tiny_models import write_adapter, write_model
from transformers import AutoTokenizer, GenerationConfig


def adapted_logits(base, adapter, ids):
    """PEFT only warns of a missing key and ignores an unexpected one, so both are checked here."""
    model = PeftModel.from_pretrained(load(base), adapter)
    stored, wanted = set(load_file(f"{adapter}/adapter_model.safetensors")), set(get_peft_model_state_dict(model))
    assert stored == wanted, {"missing": wanted - stored, "unexpected": stored - wanted}
    return logits_of(model, ids)


def chat(folder, messages):
    """The ids from which the next answer is generated, and those that end it."""
    ids = AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return {"ids": ids, "stop": GenerationConfig.from_pretrained(folder).eos_token_id}


serve(write_model, write_adapter, logits, adapted_logits, chat)
