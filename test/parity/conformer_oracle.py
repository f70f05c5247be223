"""transformers' Parakeet, with both heads on one encoder, from the sound to the losses and their gradients."""

import json
from pathlib import Path

import soundfile
import torch
from oracle import serve
from safetensors.torch import load_file, save_file
from transformers import AutoProcessor, ParakeetForTDT
from transformers.loss.loss_tdt import tdt_loss


def load(folder):
    """The folder's CTC head is a tensor that ParakeetForTDT has no place for."""
    model, report = ParakeetForTDT.from_pretrained(folder, attn_implementation="eager", output_loading_info=True)
    assert not report["missing_keys"], report
    assert sorted(report["unexpected_keys"]) == ["ctc_head.bias", "ctc_head.weight"], report
    weights = load_file(Path(folder) / "model.safetensors")
    model.ctc_head = torch.nn.Conv1d(model.config.encoder_config.hidden_size, model.config.vocab_size, 1)
    model.ctc_head.load_state_dict({name: weights[f"ctc_head.{name}"] for name in ("weight", "bias")})
    return model.eval(), AutoProcessor.from_pretrained(folder)


def hear(processor, paths):
    sounds = [soundfile.read(path, dtype="float32")[0] for path in paths]
    return processor.feature_extractor(sounds, sampling_rate=16000, return_tensors="pt")


def train_norms_on(model, mask):
    """The reference's batch norm counts padding. Given only the real frames, as one clip, it cannot."""
    for layer in model.encoder.layers:
        norm = layer.conv.norm.train()

        def forward(x, norm=norm):
            y = torch.zeros_like(x).transpose(1, 2).contiguous()
            y[mask] = torch.nn.BatchNorm1d.forward(norm, x.transpose(1, 2)[mask])
            return y.transpose(1, 2)

        norm.forward = forward


def step(folder, paths, texts, settings, out):
    """Writes every gradient, and the running statistics after the step, to `out`."""
    model, processor = load(folder)
    inputs = hear(processor, paths)
    with torch.no_grad():
        evaluated = model.encoder(**inputs)
    mask = evaluated.attention_mask.bool()
    train_norms_on(model, mask)

    blank = model.config.blank_token_id
    ids = [torch.tensor(processor.tokenizer(text, add_special_tokens=False).input_ids).long() for text in texts]
    targets = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)
    frames, lengths = mask.sum(-1), torch.tensor([len(row) for row in ids])
    result = model(**inputs, decoder_input_ids=torch.nn.functional.pad(targets, (1, 0), value=blank))
    tokens, durations = result.logits[..., : blank + 1], result.logits[..., blank + 1 :]
    rnnt = tdt_loss(
        tokens, durations, targets, frames, lengths, blank, model.config.durations, settings["sigma"], "mean_volume"
    )
    log_probs = model.ctc_head(result.last_hidden_state.transpose(1, 2)).permute(2, 0, 1).log_softmax(-1)
    ctc = torch.nn.functional.ctc_loss(log_probs, targets, frames, lengths, blank, "none").mean()
    loss = (1 - settings["weight"]) * rnnt + settings["weight"] * ctc
    loss.backward()

    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    # NeMo, which trains these models, keeps the blank's row as padding.
    gradients["decoder.embedding.weight"][blank] = 0
    running = {name: buffer for name, buffer in model.named_buffers() if "running" in name}
    save_file({name: value.contiguous() for name, value in {**gradients, **running}.items()}, out)
    return {
        "features": inputs.input_features[inputs.attention_mask.bool()].flatten().tolist(),
        "evaluated": evaluated.last_hidden_state[mask].flatten().tolist(),
        "losses": [loss.item(), rnnt.item(), ctc.item()],
    }


def transcribe(folder, paths):
    model, processor = load(folder)
    blank = json.loads((Path(folder) / "config.json").read_text())["blank_token_id"]
    results = {"tdt": [], "ctc": []}
    with torch.no_grad():
        for path in paths:
            inputs = hear(processor, [path])
            results["tdt"].append([i for i in model.generate(**inputs).sequences[0].tolist() if i != blank])
            encoded = model.encoder(**inputs)
            path = model.ctc_head(encoded.last_hidden_state[:, : encoded.attention_mask.sum()].transpose(1, 2))
            results["ctc"].append([i for i in path[0].argmax(0).unique_consecutive().tolist() if i != blank])
    return results


serve(step, transcribe)
