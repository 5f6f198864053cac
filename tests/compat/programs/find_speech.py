"""Puts a recording between silences of two seconds, and prints when faster-whisper hears speech."""

import json
import sys

import numpy as np
from faster_whisper import decode_audio, vad

RATE = 16000
audio = np.pad(decode_audio(sys.argv[1], RATE), 2 * RATE)
spans = [[each["start"] / RATE, each["end"] / RATE] for each in vad.get_speech_timestamps(audio)]
scores = vad.get_vad_model()(audio[: len(audio) // 512 * 512])
print(json.dumps({"seconds": len(audio) / RATE, "spans": spans, "scores": scores.ravel().tolist()}))
