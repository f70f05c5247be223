# Fine-tunes the text part of Gemma 3 4B with LoRA, with the frozen weights spread over 4 GPUs.
#
# To plan it, from the folder that holds examples/, with no weights, data or GPU:
#
#   npx runner --config examples/gemma3-4b-lora.yaml --dry-run
#
# The model below is only Gemma's shape. Its generation_config.json marks it as a trained model whose weights are
# missing, so a real run refuses it, and cannot start from random ones. Name the real model, and your conversations.
# The Hub gives Gemma only to those who have accepted its terms, so set HF_TOKEN.
#
#   npx runner --config examples/gemma3-4b-lora.yaml --model google/gemma-3-4b-it --train-data chats.jsonl

task: sft
model: ./examples/gemma3-4b-lora
out: runs/gemma3-4b-lora
val_split: 0.02

lora_r: 64
lora_alpha: 128
lora_dropout: 0.05

# 4 x 2 x 4 = 32 conversations a step, of up to 1,500 tokens each. Stage 3 brings gradient checkpointing with it.
gpus: 4
zero: 3
batch_size: 2
grad_accum: 4
seq_len: 1500
epochs: 3

lr: 2e-4
schedule: cosine
warmup_ratio: 0.03

eval_every: 100
save_every: 100
load_best: true
