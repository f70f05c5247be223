"""TRL's side of grpo.test.ts. Its trainer is handed our completions, and does all the rest."""

import tempfile
from pathlib import Path

from datasets import Dataset
from oracle import load, serve
from peft import PeftModel
from safetensors.torch import load_file
from tiny_models import write_adapter, write_model
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer


def train(o, completions, checkpoint):
    """`completions` has the ids of each step's. Gives each update's metrics, and how far off our last gradients are."""
    model = load(o["model"])
    if "adapter" in o:
        model = PeftModel.from_pretrained(model, o["adapter"], is_trainable=True)

    class Replaying(GRPOTrainer):
        def _generate_single_turn(self, *args, **kwargs):
            return completions.pop(0), None, None

    def reward(completion_ids, level, **_):
        return [scale * (sum(ids) % 5) for ids, scale in zip(completion_ids, level, strict=True)]

    with tempfile.TemporaryDirectory() as out:
        config = GRPOConfig(
            output_dir=out,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            shuffle_dataset=False,
            # In one batch: over several, TRL logs the mean of their mean KLs, where we weigh all tokens alike.
            per_device_train_batch_size=o["batchSize"] * o["gradAccum"] * o["numGenerations"],
            max_steps=o["maxSteps"] * o["numIterations"],
            optim="adamw_torch",
            learning_rate=o["lr"],
            lr_scheduler_type="constant",
            adam_beta1=float(o["adamBeta1"]),
            adam_epsilon=o["adamEps"],
            weight_decay=o["weightDecay"],
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            num_generations=o["numGenerations"],
            max_completion_length=o["maxCompletionLength"],
            num_iterations=o["numIterations"],
            temperature=o["temperature"],
            # What the test leaves out is each side's default.
            **{
                theirs: o[ours]
                for ours, theirs in {
                    "lossType": "loss_type",
                    "beta": "beta",
                    "epsilon": "epsilon",
                    "epsilonHigh": "epsilon_high",
                    "scaleRewards": "scale_rewards",
                }.items()
                if ours in o
            },
        )
        tokenizer = AutoTokenizer.from_pretrained(o["model"])
        trainer = Replaying(model, reward, config, Dataset.from_list(o["trainData"]), processing_class=tokenizer)
        trainer.train()

    # With a beta1 of 0, AdamW's first moment is the last gradient.
    ours = load_file(Path(checkpoint, "optimizer.safetensors"))
    gaps = []
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            gradient = trainer.optimizer.state[parameter]["exp_avg"]
            gap = (ours[name.replace(".default", "") + ".means"] - gradient).abs().max() / gradient.abs().max()
            gaps.append(gap.item())
    return {"updates": [line for line in trainer.state.log_history if "loss" in line], "gaps": gaps}


serve(write_model, write_adapter, train)
