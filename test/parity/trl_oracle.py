"""TRL's side of trl.test.ts."""

import tempfile
from unittest.mock import patch

from datasets import Dataset
from oracle import load, logits_of, serve
from peft import PeftModel
from tiny_models import write_adapter, write_model
from transformers import AutoTokenizer
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer, SFTConfig, SFTTrainer
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer


def train(o, ids):
    """`o` holds the options of our own `train`. Gives each step's metrics, the evaluation, and the logits after."""
    model = load(o["model"])
    if "adapter" in o:
        model = PeftModel.from_pretrained(model, o["adapter"], is_trainable=True)
    with tempfile.TemporaryDirectory() as out:
        settings = {
            "output_dir": out,
            "use_cpu": True,
            "bf16": False,
            "gradient_checkpointing": False,
            "train_sampling_strategy": "sequential",
            "per_device_train_batch_size": o["batchSize"],
            # Over several batches TRL takes the mean of their means, where we weigh all tokens alike.
            "per_device_eval_batch_size": len(o["valData"]),
            "gradient_accumulation_steps": o["gradAccum"],
            "max_steps": o["maxSteps"],
            "optim": "adamw_torch",
            "learning_rate": o["lr"],
            "lr_scheduler_type": o["schedule"],
            "adam_epsilon": o["adamEps"],
            "weight_decay": o["weightDecay"],
            "logging_steps": 1,
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }
        data = {
            "train_dataset": Dataset.from_list(o["trainData"]),
            "eval_dataset": Dataset.from_list(o["valData"]),
            "processing_class": AutoTokenizer.from_pretrained(o["model"]),
        }
        if o["task"] == "kto" or o.get("lossType") == "orpo":
            # TRL takes KTO's baseline and ORPO's mean over tokens for each micro-batch, and we for the whole step.
            settings["per_device_train_batch_size"] *= o["gradAccum"]
            settings["gradient_accumulation_steps"] = 1
        reference = load(o["refModel"]) if "refModel" in o else None if "adapter" in o else load(o["model"])
        if o["task"] == "sft":
            config = SFTConfig(**settings, assistant_only_loss="messages" in o["trainData"][0])
            trainer = SFTTrainer(model, args=config, **data)
        elif o["task"] == "kto":
            weights = {"desirable_weight": o["desirableWeight"], "undesirable_weight": o["undesirableWeight"]}
            # KTOTrainer shuffles the rows once, and has no setting to keep their order.
            with patch.object(Dataset, "shuffle", lambda rows, seed: rows):
                trainer = KTOTrainer(model, reference, args=KTOConfig(**settings, beta=o["beta"], **weights), **data)
        elif o["lossType"] == "orpo":
            trainer = ORPOTrainer(model, args=ORPOConfig(**settings, beta=o["beta"]), **data)
        elif o["lossType"] == "simpo":
            loss = {"beta": o["beta"], "simpo_gamma": o["simpoGamma"], "label_smoothing": o["labelSmoothing"]}
            trainer = CPOTrainer(model, args=CPOConfig(**settings, **loss, loss_type="simpo", cpo_alpha=0), **data)
        else:
            loss = {"beta": o["beta"], "loss_type": [o["lossType"]], "label_smoothing": o.get("labelSmoothing", 0)}
            trainer = DPOTrainer(model, reference, args=DPOConfig(**settings, **loss), **data)
        trainer.train()
        steps = [line for line in trainer.state.log_history if "loss" in line]
        return {"steps": steps, "evaluation": trainer.evaluate(), "logits": logits_of(model.eval(), ids)}


serve(write_model, write_adapter, train)
