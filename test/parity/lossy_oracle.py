"""MP3, Vorbis and Opus files as libsndfile writes and reads them."""

import base64

import numpy as np
import soundfile
from oracle import serve


def write(path, subtype, rate, channels, seconds, options):
    """A chirp with bursts of noise, so that the encoder changes its block size and its bitrate."""
    time = np.arange(int(seconds * rate) + 1)[:, None] / rate
    noise = np.random.default_rng(channels).uniform(-0.2, 0.2, (len(time), channels))
    sound = 0.4 * np.sin(900 * time + 200 * time**2) + noise * (time % 0.7 < 0.2)
    soundfile.write(path, sound, rate, subtype, format="MP3" if "MPEG" in subtype else "OGG", **options)


def read(path):
    """In one call: libsndfile's MP3 decoder loses its state when soundfile seeks between calls."""
    sound, rate = soundfile.read(path, always_2d=True, dtype="float32")
    return {"sampleRate": rate, "samples": base64.b64encode(sound.mean(axis=1).tobytes()).decode()}


serve(write, read)
