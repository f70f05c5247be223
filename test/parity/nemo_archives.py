"""NeMo's and transformers' side of the tests of speech models' files.

write FOLDER    NeMo saves tiny models there, each with its state dict as safetensors.
read FOLDER     Each .nemo there is restored by NeMo, and each folder is loaded by transformers. They hear clip.wav.

The answer is in FOLDER/answer.json, since NeMo logs to standard output.
"""

import json
import sys
import tarfile
from pathlib import Path

import soundfile
import torch
import transformers
from nemo.collections.asr.models import ASRModel
from nemo_models import TEXTS, tiny_nemo_model
from safetensors.torch import save_file

LABELS = [3, 1, 7]
MASKING = {
    "_target_": "nemo.collections.asr.modules.SpectrogramAugmentation",
    "freq_masks": 2,
    "time_masks": 3,
    "time_width": 0.05,
}
MODELS = {
    "hybrid": ("both", {"spec_augment": MASKING, "loss": {"tdt_kwargs": {"omega": 0.1}}}),
    "wide": ("tdt", {"model_defaults": {"joint_hidden": 17}, "joint": {"jointnet": {"dropout": 0.2}}}),
    "ctc": ("ctc", {"encoder": {"use_bias": False, "xscaling": False, "subsampling_factor": 4}}),
}


def write(folder: Path) -> dict:
    for name, (heads, changes) in MODELS.items():
        model = tiny_nemo_model(folder / "tokenizer", heads, changes)
        model.save_to(str(folder / f"{name}.nemo"))
        state = {key: tensor.clone() for key, tensor in model.state_dict().items() if tensor.is_floating_point()}
        save_file(state, folder / f"{name}.safetensors")

    # What a state dict may hold, though NeMo's seldom does.
    base = torch.arange(60, dtype=torch.float32).reshape(3, 4, 5) / 7
    views = {
        "whole": base,
        "turned": base.permute(2, 0, 1),
        "part": base[1:, 1::2, 2:],
        "row": base[2],
        "one": base[1, 2, 3],
    }
    views |= {
        "half": base.half()[1],
        "brain": base.bfloat16().mT,
        "none": base[:0],
        "leaf": torch.nn.Parameter(base[0] * 2),
    }
    for protocol in [2, 4]:
        torch.save(views, folder / f"views-{protocol}.ckpt", pickle_protocol=protocol)
    for name, form in {"gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT, "ustar": tarfile.USTAR_FORMAT}.items():
        with tarfile.open(folder / f"{name}.tar.gz", "w:gz", format=form) as tar:
            tar.add(folder / "tokenizer/vocab.txt", arcname=f"./{'ț' * 45}/{'x' * 90}")
    return {
        "views": {
            name: {"shape": view.shape, "values": view.float().flatten().tolist()} for name, view in views.items()
        },
        "ids": [model.tokenizer.text_to_ids(text) for text in TEXTS],
        "texts": TEXTS,
    }


def in_nemo(path: Path, clip: Path) -> dict:
    model = ASRModel.restore_from(str(path), map_location="cpu", strict=True).eval()
    save_file({key: tensor.clone() for key, tensor in model.state_dict().items()}, path.with_suffix(".restored"))
    samples = torch.tensor(soundfile.read(clip, dtype="float32")[0])[None]
    encoded, frames = model(input_signal=samples, input_signal_length=torch.tensor([samples.shape[1]]))[:2]
    answer = {"class": type(model).__name__, "ids": [model.tokenizer.text_to_ids(text) for text in TEXTS]}
    if hasattr(model, "joint"):
        loss = model.loss._loss
        answer["encoded"] = encoded[0, :, : frames[0]].T.flatten().tolist()
        predicted = model.decoder(targets=torch.tensor([LABELS]), target_length=torch.tensor([len(LABELS)]))[0]
        answer["logProbabilities"] = model.joint.joint(encoded.mT, predicted.mT)[0, : frames[0]].flatten().tolist()
        answer["loss"] = [type(loss).__name__, list(loss.durations), loss.sigma, loss.omega, model.loss.reduction]
        answer["decoder"] = type(model.decoding.decoding).__name__
    else:
        answer["logProbabilities"] = encoded[0, : frames[0]].flatten().tolist()
    answer["text"] = model.transcribe([str(clip)], verbose=False)[0].text
    if hasattr(model, "ctc_decoder"):
        answer["ctcWeight"] = model.ctc_loss_weight
        model.change_decoding_strategy(decoder_type="ctc", verbose=False)
        answer["ctcText"] = model.transcribe([str(clip)], verbose=False)[0].text
    return answer


def in_transformers(folder: Path, clip: Path) -> dict:
    config = json.loads((folder / "config.json").read_text())
    processor = transformers.AutoProcessor.from_pretrained(folder)
    inputs = processor(soundfile.read(clip, dtype="float32")[0], sampling_rate=16000)
    model, loading = getattr(transformers, config["architectures"][0]).from_pretrained(folder, output_loading_info=True)
    heard = model.encoder(**inputs)
    frames = int(heard.attention_mask.sum())
    written = model.generate(**inputs)
    answer = {
        "class": type(model).__name__,
        "missing": sorted(loading["missing_keys"]),
        "unexpected": sorted(loading["unexpected_keys"]),
        "ids": [processor.tokenizer(text, add_special_tokens=False)["input_ids"] for text in TEXTS],
        "encoded": heard.last_hidden_state[0, :frames].flatten().tolist(),
        "text": processor.batch_decode(getattr(written, "sequences", written), skip_special_tokens=True)[0],
    }
    so_far = {"decoder_input_ids": torch.tensor([[config["blank_token_id"], *LABELS]])} if "durations" in config else {}
    answer["logProbabilities"] = model(**inputs, **so_far).logits[0, :frames].log_softmax(-1).flatten().tolist()
    if "ctc_loss_weight" in config["shadergrad"]:
        model, loading = transformers.ParakeetForCTC.from_pretrained(folder, output_loading_info=True)
        answer["missing"] += loading["missing_keys"]
        answer["ctcText"] = processor.batch_decode(
            model.generate(**inputs), skip_special_tokens=True, group_tokens=True
        )[0]
    return answer


@torch.no_grad()
def read(folder: Path) -> dict:
    clip = folder / "clip.wav"
    archives = {path.name: in_nemo(path, clip) for path in sorted(folder.glob("*.nemo"))}
    return archives | {path.parent.name: in_transformers(path.parent, clip) for path in folder.glob("*/config.json")}


if __name__ == "__main__":
    command, place = sys.argv[1], Path(sys.argv[2])
    (place / "answer.json").write_text(json.dumps({"write": write, "read": read}[command](place)))
