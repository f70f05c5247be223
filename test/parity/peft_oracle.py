"""PEFT's side of peft.test.ts."""

from oracle import logits, serve
from tiny_models import adapted_logits, write_adapter, write_model
from transformers import AutoTokenizer, GenerationConfig


def chat(folder, messages):
    """The ids from which the next answer is generated, and those that end it."""
    ids = AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return {"ids": ids, "stop": GenerationConfig.from_pretrained(folder).eos_token_id}


serve(write_model, write_adapter, logits, adapted_logits, chat)
