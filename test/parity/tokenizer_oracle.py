"""Encodes texts with the Rust library and with transformers. Arguments: a JSON file of texts, then folders."""

import json
import sys
from pathlib import Path

from tokenizers import Tokenizer
from transformers import AutoTokenizer


def describe(folder: str, texts: list[str]) -> dict:
    rust = Tokenizer.from_file(f"{folder}/tokenizer.json")
    auto = AutoTokenizer.from_pretrained(folder)
    # Where the config changes the file's rules or adds tokens, transformers has the last word.
    if auto.get_added_vocab().keys() - rust.get_vocab().keys() or "Llama" in type(auto).__name__:
        # LlamaTokenizer forgets the file's unknown token, and so drops characters. We keep it, on purpose.
        auto.backend_tokenizer.model.unk_token = rust.model.unk_token
        rust = auto.backend_tokenizer
    ids = [rust.encode(text).ids for text in texts]
    # Left to itself, the Rust library prints special tokens that are marked "normalized".
    special = {i for i, token in rust.get_added_tokens_decoder().items() if token.special}
    return {
        "ids": ids,
        "autoIds": [auto.encode(text) for text in texts],
        "decoded": [rust.decode([i for i in row if i not in special]) for row in ids],
        "vocabSize": len(auto),
        "eosId": auto.eos_token_id,
    }


texts = json.loads(Path(sys.argv[1]).read_text())
print(json.dumps({folder: describe(folder, texts) for folder in sys.argv[2:]}))
