"""Trains and runs SentencePiece models, and runs their tokenizer.json as a Parakeet folder's is run."""

import sentencepiece
from oracle import serve
from transformers import AutoTokenizer, ParakeetFeatureExtractor, ParakeetProcessor


def train(folder, texts, options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=f"{folder}/tokenizer", num_threads=1, minloglevel=2, **options
    )


def run_model(folder, texts):
    model = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/tokenizer.model")
    ids = model.encode(texts)
    pieces = [model.id_to_piece(i) for i in range(len(model))]
    return {"pieces": pieces, "ids": ids, "decoded": [model.decode(row).lstrip(" ") for row in ids]}


def run_json(folder, texts):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    processor = ParakeetProcessor(ParakeetFeatureExtractor(), tokenizer)
    ids = [tokenizer.encode(text) for text in texts]
    return {
        "ids": ids,
        "decoded": [tokenizer.decode(row, group_tokens=False).lstrip(" ") for row in ids],
        "size": len(tokenizer),
        "padId": tokenizer.pad_token_id,
        "blankId": processor.blank_token_id,
        # CTC's repeats are one token, and a transducer's are two.
        "repeated": processor.batch_decode([[ids[0][-1]] * 2])[0] != processor.batch_decode([ids[0][-1:]])[0],
    }


serve(train, run_model, run_json)
