"""Gemma 3's processor on chats with images, and Parquet as the `datasets` library writes it."""

import datasets
import pyarrow.parquet
from oracle import serve
from PIL import Image
from transformers import AutoTokenizer, Gemma3ImageProcessor, Gemma3Processor


def chat_ids(folder, tokens, chats):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    images = Gemma3ImageProcessor(size={"height": 8, "width": 8})
    processor = Gemma3Processor(images, tokenizer, tokenizer.chat_template, image_seq_length=tokens)
    for part in (part for chat in chats for message in chat for part in message["content"]):
        if part["type"] == "image":
            part["image"] = Image.new("RGB", (8, 8))
    return [processor.apply_chat_template(chat, tokenize=True, return_dict=True)["input_ids"][0] for chat in chats]


def write_parquet(path, rows, embeds, options):
    """Images are given by their paths. With `options`, pyarrow writes the table, as older versions had it do."""

    def image(name):
        with open(name, "rb") as file:
            return {"bytes": file.read() if embeds else None, "path": name}

    name = "images" if "images" in rows[0] else "image"
    for row in rows:
        row[name] = [image(each) for each in row[name]] if name == "images" else image(row[name])
    feature = datasets.List(datasets.Image()) if name == "images" else datasets.Image()
    data = datasets.Dataset.from_list(rows).cast_column(name, feature)
    if options is None:
        data.to_parquet(path)
    else:
        pyarrow.parquet.write_table(data.data.table, path, **options)


serve(chat_ids, write_parquet)
