"""The other end of oracle.ts, and what every oracle asks of a model."""

import json
import sys
import traceback

import torch
from transformers import AutoModelForCausalLM


def serve(*functions):
    """Answers each line of standard input, [name, argument...], with a line of JSON."""
    commands = {function.__name__: function for function in functions}
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = json.dumps({"result": commands[name](*arguments)}, allow_nan=False)
        except Exception:
            answer = json.dumps({"error": traceback.format_exc()})
        print(answer, file=answers, flush=True)


def load(folder):
    """In f32. A missing or unexpected tensor is an error."""
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model


def logits_of(model, ids):
    return model(input_ids=torch.tensor([ids])).logits.flatten().tolist()


def logits(folder, ids):
    return logits_of(load(folder), ids)
