"""Audio files as libsndfile writes and reads them, librosa's resampling, and the features of NeMo and transformers."""

import librosa
import numpy as np
import soundfile
import torch
from oracle import serve
from transformers import ParakeetFeatureExtractor


def write_sound(path, container, subtype, channels, level):
    """Tones, silence, noise and coarse steps, so that an encoder uses all its means. Gives the mean read back."""
    random = np.random.default_rng(channels)
    time = np.arange(40_001)[:, None]
    sound = 0.6 * np.sin(time / 9) * np.cos(time / 700) + 0.002 * random.normal(size=(len(time), channels))
    sound[4000:9000] = 0
    sound[9000:14000] = random.uniform(-1, 1, (5000, channels))
    sound[16000:21000] = np.round(sound[16000:21000] * 16) / 16
    sound[24000:29000, 0] *= 0.5
    sound[32000:37000, -1] *= 0.5
    soundfile.write(path, sound, 22050, subtype, format=container, compression_level=level)
    return read_sound(path)


def read_sound(path):
    return soundfile.read(path, always_2d=True)[0].mean(axis=1).tolist()


def resample(samples, source, target):
    return librosa.resample(np.float32(samples), orig_sr=source, target_sr=target).tolist()


def nemo_features(samples, mel):
    from nemo.collections.asr.modules import AudioToMelSpectrogramPreprocessor

    preprocessor = AudioToMelSpectrogramPreprocessor(
        sample_rate=mel["sampleRate"],
        window_size=None,
        window_stride=None,
        n_window_size=mel["window"],
        n_window_stride=mel["hop"],
        n_fft=mel["fftSize"],
        features=mel["mels"],
        preemph=mel["preemphasis"],
    ).eval()
    features, lengths = preprocessor(input_signal=torch.tensor([samples]).float(), length=torch.tensor([len(samples)]))
    return features[0].T[: lengths[0]].flatten().tolist()


def transformers_features(samples, mel):
    extractor = ParakeetFeatureExtractor(
        feature_size=mel["mels"],
        sampling_rate=mel["sampleRate"],
        hop_length=mel["hop"],
        n_fft=mel["fftSize"],
        win_length=mel["window"],
        preemphasis=mel["preemphasis"],
    )
    batch = extractor(np.float32(samples), sampling_rate=mel["sampleRate"], return_tensors="pt")
    return batch.input_features[0][batch.attention_mask[0].bool()].flatten().tolist()


def nemo_masked(frames, mels, masking, clips):
    """How often each frame, and then each band, is hidden whole."""
    from nemo.collections.asr.modules import SpectrogramAugmentation

    torch.manual_seed(0)
    augment = SpectrogramAugmentation(
        masking["frequencyMasks"], masking["timeMasks"], masking["frequencyWidth"], masking["timeWidth"]
    )
    hidden = augment(input_spec=torch.ones(clips, mels, frames), length=torch.full([clips], frames)) == 0
    return torch.cat([hidden.all(axis).float().mean(0) for axis in (1, 2)]).tolist()


serve(write_sound, read_sound, resample, nemo_features, transformers_features, nemo_masked)
