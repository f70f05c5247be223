"""Prepares rows as TRL's trainers do, with the real templates that TRL ships. Argument: a JSON file of cases."""

import json
import sys
from importlib.util import find_spec
from os.path import commonprefix
from pathlib import Path

from transformers import PreTrainedTokenizerFast

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"


def prepare(case: dict) -> dict:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(case["folder"])
    template = tokenizer.chat_template or (TEMPLATES / f"{case['name']}.jinja").read_text()
    rows = []
    for row in case["rows"]:
        options = {"chat_template": template, "tools": row.get("tools"), "return_dict": False}
        options |= row.get("chat_template_kwargs", {})
        prompt = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True, **options)
        ids = tokenizer.apply_chat_template(row["prompt"] + row["completion"], **options)
        rows.append({"ids": ids, "start": len(commonprefix([prompt, ids])), "prompt": prompt})
    return {"template": template, "rows": rows}


print(json.dumps({case["name"]: prepare(case) for case in json.loads(Path(sys.argv[1]).read_text())}))
