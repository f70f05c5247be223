"""transformers' Parakeet, with both heads on one encoder, from the audio to the losses and their gradients."""

from pathlib import Path
from unittest.mock import patch

import soundfile
import torch
from oracle import serve
from safetensors.torch import load_file, save_file
from transformers import AutoProcessor, ParakeetForTDT
from transformers.loss.loss_tdt import tdt_loss


def load(folder):
    """The folder's CTC head is a tensor that ParakeetForTDT has no place for."""
    model, report = ParakeetForTDT.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"], report
    assert sorted(report["unexpected_keys"]) == ["ctc_head.bias", "ctc_head.weight"], report
    weights = load_file(Path(folder) / "model.safetensors")
    model.ctc_head = torch.nn.Conv1d(model.config.encoder_config.hidden_size, model.config.vocab_size, 1)
    model.ctc_head.load_state_dict({name: weights[f"ctc_head.{name}"] for name in ("weight", "bias")})
    return model.double().eval(), AutoProcessor.from_pretrained(folder)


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


def take_values(layer, values):
    """Gives a layer's output our values, once it has been seen to agree with them.

    Among the joint's many sums, a few are so near 0 that rounding decides on which side of the ReLU they fall.
    """

    def hook(_layer, _inputs, output):
        ours = torch.zeros_like(output)
        for clip, rows in enumerate(values):
            own = torch.tensor(rows).double().view(-1, output.shape[-1])
            assert (own - output[clip, : len(own)]).abs().max() < 1e-4
            ours[clip, : len(own)] = own
        return output + (ours - output).detach()

    layer.register_forward_hook(hook)


def step(folder, paths, features, texts, settings, out):
    """In float64, from the given features. Writes every gradient, and the running statistics, to `out`."""
    model, processor = load(folder)
    inputs = hear(processor, paths)
    real = inputs.attention_mask.bool()
    own_features = inputs.input_features[real]
    inputs["input_features"] = inputs.input_features.double()
    inputs.input_features[real] = torch.tensor(features).double().view_as(own_features)
    with torch.no_grad():
        evaluated = model.encoder(**inputs)
    mask = evaluated.attention_mask.bool()
    train_norms_on(model, mask)
    take_values(model.encoder_projector, settings["heard"])
    take_values(model.decoder.decoder_projector, settings["predicted"])

    blank = model.config.blank_token_id
    ids = [torch.tensor(processor.tokenizer(text, add_special_tokens=False).input_ids).long() for text in texts]
    targets = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)
    frames, lengths = mask.sum(-1), torch.tensor([len(row) for row in ids])
    result = model(**inputs, decoder_input_ids=torch.nn.functional.pad(targets, (1, 0), value=blank))
    tokens, durations = result.logits[..., : blank + 1], result.logits[..., blank + 1 :]
    # The loss would narrow itself to f32.
    torch.set_default_dtype(torch.float64)
    with patch.object(torch.Tensor, "float", torch.Tensor.double):
        rnnt = tdt_loss(
            tokens, durations, targets, frames, lengths, blank, model.config.durations, settings["sigma"], "mean_volume"
        )
    torch.set_default_dtype(torch.float32)
    log_probs = model.ctc_head(result.last_hidden_state.transpose(1, 2)).permute(2, 0, 1).log_softmax(-1)
    ctc = torch.nn.functional.ctc_loss(log_probs, targets, frames, lengths, blank, "none").mean()
    loss = (1 - settings["weight"]) * rnnt + settings["weight"] * ctc
    loss.backward()

    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    # NeMo, which trains these models, keeps the blank's row as padding.
    gradients["decoder.embedding.weight"][blank] = 0
    running = {name: buffer for name, buffer in model.named_buffers() if "running" in name}
    save_file({name: value.float().contiguous() for name, value in {**gradients, **running}.items()}, out)
    return {
        "features": own_features.flatten().tolist(),
        "evaluated": evaluated.last_hidden_state[mask].flatten().tolist(),
        "losses": [loss.item(), rnnt.item(), ctc.item()],
    }


def transcribe(archive, paths):
    """NeMo's greedy pieces for each head. transformers' decoding has no limit on a frame's pieces."""
    from nemo.collections.asr.models import ASRModel

    model = ASRModel.restore_from(archive, map_location="cpu").eval()
    blank = model.tokenizer.vocab_size
    results = {"tdt": [], "ctc": []}
    with torch.no_grad():
        for path in paths:
            sound = torch.from_numpy(soundfile.read(path, dtype="float32")[0])
            encoded, frames = model(input_signal=sound[None], input_signal_length=torch.tensor([len(sound)]))
            [best] = model.decoding.rnnt_decoder_predictions_tensor(encoded, frames, return_hypotheses=True)
            results["tdt"].append(best.y_sequence.tolist())
            likeliest = model.ctc_decoder(encoder_output=encoded)[0, : frames[0]].argmax(-1)
            results["ctc"].append([i for i in likeliest.unique_consecutive().tolist() if i != blank])
    return results


serve(step, transcribe)
