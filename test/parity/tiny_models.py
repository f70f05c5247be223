"""A tiny random model of each family, and adapters for them. Configs are in the spelling of transformers 4."""

import json
from pathlib import Path

import torch
from oracle import load, logits_of
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

TOKENS = {"vocab_size": 301, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.15}
SIZES = {
    **TOKENS,
    "hidden_size": 32,
    "intermediate_size": 52,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
LLAMA = {**SIZES, "model_type": "llama", "tie_word_embeddings": True, "rope_theta": 500.0, "rms_norm_eps": 1e-3}
QWEN2 = {**SIZES, "model_type": "qwen2", "rope_theta": 2000.0, "sliding_window": 7, "max_window_layers": 1}
GEMMA = {
    **SIZES,
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "head_dim": 12,
    "query_pre_attn_scalar": 20,
    "sliding_window": 7,
    "sliding_window_pattern": 2,
    "rope_theta": 3000.0,
    "rope_local_base_freq": 50.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
GRANITE = {
    **SIZES,
    **{"model_type": "granite", "rope_theta": 700.0, "tie_word_embeddings": True},
    **{"embedding_multiplier": 3, "attention_multiplier": 0.2, "residual_multiplier": 0.6, "logits_scaling": 2.5},
}
GRANITE4 = {
    **GRANITE,
    **{"model_type": "granitemoehybrid", "layer_types": ["attention"] * 2, "mamba_n_heads": 4},
    **{"num_local_experts": 0, "num_experts_per_tok": 0, "intermediate_size": 20, "shared_intermediate_size": 52},
}
SMOLLM3 = {**SIZES, "model_type": "smollm3", "no_rope_layer_interval": 2}
SIGLIP = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
LFM2 = {
    **SIZES,
    **{"model_type": "lfm2", "num_hidden_layers": 3, "full_attn_idxs": [1], "norm_eps": 1e-3},
    **{"block_ff_dim": 70, "block_multiple_of": 4, "block_ffn_dim_multiplier": 1.1},
}

CONFIGS = {
    "llama": LLAMA,
    # One pair of channels keeps its speed, one is blended, and two are slowed.
    "llama3": {
        **LLAMA,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "llama-biased-untied": {**LLAMA, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False},
    "qwen2": {**QWEN2, "use_sliding_window": False},
    "qwen2-sliding": {**QWEN2, "use_sliding_window": True},
    "qwen3": {**SIZES, "model_type": "qwen3", "head_dim": 12, "rope_theta": 2000.0},
    "mistral": {**SIZES, "model_type": "mistral", "head_dim": 12, "sliding_window": 7},
    "smollm3": SMOLLM3,
    "smollm3-sliding": {**SMOLLM3, "no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 7},
    "phi3": {**SIZES, "model_type": "phi3", "sliding_window": 7},
    # As in Phi-4-mini.
    "phi3-longrope": {
        **SIZES,
        **{"model_type": "phi3", "partial_rotary_factor": 0.75, "original_max_position_embeddings": 64},
        "rope_scaling": {"type": "longrope", "short_factor": [1.1, 1.5, 2.0], "long_factor": [2.0, 4.0, 8.0]},
    },
    "granite": {**GRANITE, "attention_bias": True, "mlp_bias": True},
    "granitemoehybrid": {**GRANITE4, "position_embedding_type": "rope"},
    "granitemoehybrid-nope": {**GRANITE4, "position_embedding_type": "nope"},
    "gemma3": GEMMA,
    "gemma3-images": {
        "model_type": "gemma3",
        "text_config": GEMMA,
        "vision_config": {**SIGLIP, "image_size": 8, "patch_size": 2, "vision_use_head": False},
        "mm_tokens_per_image": 4,
        "eos_token_id": [2, 4],
    },
    "lfm2": LFM2,
    "lfm2-biased": {**LFM2, "conv_bias": True, "conv_L_cache": 4, "tie_embedding": False},
    "gpt2": {
        **TOKENS,
        **{"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256, "n_ctx": 256},
        **{"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    },
}
CONFIGS["qwen3_5"] = {
    **SIZES,
    **{"model_type": "qwen3_5_text", "num_hidden_layers": 3, "full_attention_interval": 2, "head_dim": 16},
    **{"linear_num_key_heads": 2, "linear_key_head_dim": 8, "linear_num_value_heads": 4, "linear_value_head_dim": 12},
    "rope_parameters": {"rope_theta": 2000.0, "mrope_section": [1, 1, 0], "mrope_interleaved": True},
}
CONFIGS["gemma3-images-untied"] = {**CONFIGS["gemma3-images"], "tie_word_embeddings": False}

CHATML = r"""{{- bos_token }}
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' }}
  {%- if message.role == 'assistant' %}
    {%- generation %}{{ message.content + '<|im_end|>\n' }}{% endgeneration %}
  {%- else %}{{ message.content + '<|im_end|>\n' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""


def new_tokenizer(template):
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENS["vocab_size"],
        special_tokens=["<pad>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    inner.train_from_iterator(["user", "assistant", "the sea is blue and the grass is green in the sun"], trainer)
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", bos_token="<s>", eos_token="</s>", chat_template=template
    )


def slow_decays(model):
    """As initialized, a recurrent state is forgotten within a token or two, which would hide a wrong one."""
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.data = torch.linspace(-5, 0, len(parameter))


def write_model(folder, family, options=None):
    """Saves it as the installed transformers does. `old` keeps the config as spelled above. `changes` alter it."""
    o = {"old": False, "dtype": "float32", "shard": "1GB", "template": True, **(options or {})}
    config = Path(folder, "config.json")
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({**CONFIGS[family], **o.get("changes", {})}))
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    # Norms of one and biases of zero would hide a mix-up between them.
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    slow_decays(model)
    model.to(getattr(torch, o["dtype"])).save_pretrained(folder, max_shard_size=o["shard"])
    new_tokenizer(CHATML if o["template"] else None).save_pretrained(folder)
    if o["old"]:
        config.write_text(json.dumps(CONFIGS[family]))


def write_adapter(folder, base, settings, trained):
    """`settings` are LoraConfig's. In a `trained` adapter B is not zero."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    model = get_peft_model(load(base), LoraConfig(task_type="CAUSAL_LM", **settings))
    for name, parameter in model.named_parameters():
        if trained and "lora_B" in name:
            parameter.data.normal_(std=0.1)
    model.save_pretrained(folder)


def adapted_logits(base, adapter, ids):
    """PEFT only warns of a missing key and ignores an unexpected one, so both are checked here."""
    from peft import PeftModel, get_peft_model_state_dict

    model = PeftModel.from_pretrained(load(base), adapter)
    stored, wanted = set(load_file(f"{adapter}/adapter_model.safetensors")), set(get_peft_model_state_dict(model))
    assert stored == wanted, {"missing": wanted - stored, "unexpected": stored - wanted}
    return logits_of(model, ids)
