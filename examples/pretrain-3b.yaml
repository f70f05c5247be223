# Pretrains a Llama-style model of 3.2 billion parameters from random weights, on 8 GPUs of 80 GB.
#
# To plan it, from the folder that holds examples/, with no data and no GPU:
#
#   npx runner --config examples/pretrain-3b.yaml --dry-run
#
# A real run needs token files, as `runner tokenize` writes them, and the tokenizer that made them. If that has
# another vocabulary than the 128,256 of config.json, add --vocab-size.
#
#   npx runner --config examples/pretrain-3b.yaml --train-data "tokens/train-*.bin" --val-data tokens/val.bin \
#     --tokenizer tokens/tokenizer.json --detach

task: pretrain
model: ./examples/pretrain-3b/config.json
out: runs/pretrain-3b

# 8 x 5 x 8 x 4,096 = 1,310,720 tokens a step, and 65.5 billion in all: about 20 for each parameter.
gpus: 8
batch_size: 5
grad_accum: 8
seq_len: 4096
max_steps: 50000

# bf16 reaches the tensor cores. Without checkpointing, the activations alone would not fit. Each GPU holds the whole
# optimizer, in 68 GB. On GPUs of 48 GB, add --zero 1.
precision: bf16
grad_checkpoint: true

lr: 3e-4
min_lr: 3e-5
schedule: cosine
warmup_steps: 2000
adam_beta2: 0.95
weight_decay: 0.1

log_every: 1
eval_every: 500
save_every: 100
export_dtype: bf16
