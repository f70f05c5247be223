// Hugging Face's tokenizers, which run a tokenizer.json. A model of bytes does without.

export { Tokenizer } from "@huggingface/tokenizers";
