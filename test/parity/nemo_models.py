"""Tiny FastConformers with random weights, built by NeMo's own classes from a config laid out as its recipe is."""

from pathlib import Path

import sentencepiece
import torch
from nemo.collections.asr.models import EncDecCTCModelBPE, EncDecHybridRNNTCTCBPEModel, EncDecRNNTBPEModel
from omegaconf import OmegaConf

TEXTS = [
    "ana are mere și pere în grădină",
    "țara mea e lângă mare",
    "the quick brown fox jumps over the lazy dog",
    "one two three four five six seven eight nine zero",
]

# Nothing in it is random in training, so that losses and gradients can be compared.
CONFIG = """
sample_rate: 16000
model_defaults: {enc_hidden: '${encoder.d_model}', pred_hidden: 12, joint_hidden: 12, tdt_durations: [0, 1, 2, 3, 4]}
validation_ds: {manifest_filepath: null, sample_rate: '${sample_rate}', batch_size: 1, shuffle: false}
preprocessor:
  _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
  sample_rate: ${sample_rate}
  window_size: 0.025
  features: 24
  n_fft: 512
  dither: 0.0
  pad_to: 0
encoder:
  _target_: nemo.collections.asr.modules.ConformerEncoder
  feat_in: ${preprocessor.features}
  n_layers: 2
  d_model: 16
  n_heads: 2
  ff_expansion_factor: 2
  subsampling: dw_striding
  subsampling_factor: 8
  subsampling_conv_channels: 6
  conv_kernel_size: 5
  att_context_size: [-1, -1]
  dropout: 0.0
  dropout_pre_encoder: 0.0
  dropout_emb: 0.0
decoder:
  _target_: nemo.collections.asr.modules.RNNTDecoder
  prednet: {pred_hidden: '${model_defaults.pred_hidden}', pred_rnn_layers: 2}
joint:
  _target_: nemo.collections.asr.modules.RNNTJoint
  num_extra_outputs: 5
  jointnet: {joint_hidden: '${model_defaults.joint_hidden}', activation: relu}
decoding:
  strategy: greedy_batch
  model_type: tdt
  durations: ${model_defaults.tdt_durations}
  greedy: {max_symbols: 10}
loss:
  loss_name: tdt
  tdt_kwargs: {durations: '${model_defaults.tdt_durations}', sigma: 0.02, omega: 0.0}
rnnt_reduction: mean_volume
aux_ctc:
  ctc_loss_weight: 0.3
  decoder: {_target_: nemo.collections.asr.modules.ConvASRDecoder, feat_in: '${encoder.d_model}', num_classes: -1}
  decoding: {strategy: greedy_batch}
"""


def train_tokenizer(folder: Path, pieces: int) -> None:
    """Writes the three files that NeMo's own script makes."""
    folder.mkdir(parents=True, exist_ok=True)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS),
        model_prefix=str(folder / "tokenizer"),
        vocab_size=pieces,
        model_type="bpe",
        character_coverage=1.0,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    lines = (folder / "tokenizer.vocab").read_text().splitlines()
    (folder / "vocab.txt").write_text("".join(line.split("\t")[0] + "\n" for line in lines[1:]))


def tiny_nemo_model(folder: Path, heads: str = "both", changes: dict | None = None, pieces: int = 48, seed: int = 0):
    """`heads` is both, tdt or ctc. `changes` is merged into the config. The tokenizer is trained into `folder`."""
    train_tokenizer(folder, pieces)
    tokenizer = {"tokenizer": {"dir": str(folder), "type": "bpe"}}
    config = OmegaConf.merge(OmegaConf.create(CONFIG), tokenizer, changes or {})
    if heads == "ctc":
        config.decoder, config.decoding = config.aux_ctc.decoder, config.aux_ctc.decoding
        del config.joint, config.loss
    if heads != "both":
        del config.aux_ctc
    torch.manual_seed(seed)
    model = {"both": EncDecHybridRNNTCTCBPEModel, "tdt": EncDecRNNTBPEModel, "ctc": EncDecCTCModelBPE}[heads](config)

    # Norms, biases and statistics start as all ones or zeros, which would hide a mix-up between them.
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point() and not name.startswith("preprocessor.") and "embed" not in name:
            tensor.add_(0.1 * torch.randn_like(tensor))
    return model.eval()
