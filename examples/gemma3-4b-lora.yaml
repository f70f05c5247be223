# Teaches Gemma 3 4B to write about pictures, with LoRA, on 4 GPUs of 16 GB.
#
# To plan it, from the folder that holds examples/, with no weights, data or GPU:
#
#   npx runner --config examples/gemma3-4b-lora.yaml --dry-run
#
# The model below is only Gemma's shape. Its generation_config.json marks it as a trained model whose weights are
# missing, so a real run refuses it, and cannot start from random ones. Name the real model, and your rows.
# The Hub gives Gemma only to those who have accepted its terms, so set HF_TOKEN or run `hf auth login`.
#
#   npx runner --config examples/gemma3-4b-lora.yaml --model google/gemma-3-4b-it --train-data reports.parquet

task: sft
model: ./examples/gemma3-4b-lora
out: runs/gemma3-4b-lora
val_split: 0.02

# The image tower stays frozen. With train_vision: true it gets adapters too.
lora_r: 64
lora_alpha: 128
lora_dropout: 0.05
lora_init: gaussian

# 4 x 1 x 8 = 32 rows a step, of up to 1,500 tokens each, of which an image takes 260.
# Each GPU holds the whole model, in 11.5 GB. --zero 3 needs half of that, but gathers the weights for each row.
gpus: 4
precision: bf16
grad_checkpoint: true
batch_size: 1
grad_accum: 8
seq_len: 1500
epochs: 3

lr: 2e-4
schedule: cosine_with_restarts
warmup_ratio: 0.1

eval_every: 32
save_every: 32
load_best: true
