"""Seeded inputs like those that the models were made for: photographs, English text and speech."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image

from benchmarks.models.cache import cached
from benchmarks.models.workload import Arrays

MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
PIPER_RATE, SPEECH_RATE = 22_050, 16_000

SENTENCES = (
    "The ferry left the harbour an hour late, and nobody on board seemed to mind.",
    "She measured the flour twice, because the last loaf had come out like a brick.",
    "After three dry summers the river was low enough to cross on foot.",
    "His second novel is slow to start, but the final chapters are wonderful.",
    "Engineers closed the bridge on Monday to replace a cracked bearing.",
    "I would not order the soup again, although the service was friendly.",
    "A small telescope is enough to show the four largest moons of Jupiter.",
    "The council voted to plant two hundred oaks along the old railway line.",
)
PHONEMES = "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚɹ ɐn ˈaʊɚ lˈeɪt, ænd nˈoʊbɑːdi ˌɔn bˈoːɹd sˈiːmd tə mˈaɪnd. "  # the first sentence


def features(batch: int, width: int) -> Arrays:
    return {"features": np.random.default_rng(0).random((batch, width), dtype=np.float32)}


def normalise(photo: Image.Image) -> NDArray[np.float32]:
    """Channels first, scaled by ImageNet's mean and deviation."""
    pixels = (np.asarray(photo.convert("RGB")) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), dtype=np.float32)


def images(batch: int, height: int, width: int) -> Arrays:
    """Random crops of the two photographs that scikit-learn ships."""
    from sklearn.datasets import load_sample_images

    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    rng = np.random.default_rng(0)
    crops = []
    for index in range(batch):
        photo = photos[index % len(photos)]
        box = np.concatenate([rng.uniform(0, 0.3, 2), rng.uniform(0.7, 1, 2)]) * np.tile(photo.size, 2)
        crops.append(normalise(photo.resize((width, height), box=tuple(box))))
    return {"image": np.stack(crops)}


def clips(batch: int, frames: int, height: int, width: int) -> Arrays:
    """A camera panning over a photograph, two pixels a frame."""
    wide = images(batch, height, width + 2 * frames)["image"]
    return {"clip": np.stack([wide[..., 2 * frame : 2 * frame + width] for frame in range(frames)], axis=2)}


@cache
def tokenised(repo: str) -> list[list[int]]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    tokenizer.no_padding()
    return [tokenizer.encode(f" {sentence}", add_special_tokens=False).ids for sentence in SENTENCES]


def prose(batch: int, length: int, repo: str = MINILM) -> NDArray[np.int64]:
    """Rows of tokens: the sentences in a different order for each row, repeated or cut to length."""
    rng = np.random.default_rng(0)
    sentences = tokenised(repo)
    rows = [np.concatenate([sentences[i] for i in rng.permutation(len(sentences))]) for _ in range(batch)]
    return np.stack([np.resize(row, length) for row in rows]).astype(np.int64)


def tokens(batch: int, length: int) -> Arrays:
    return {"input_ids": prose(batch, length)}


def padded_text(batch: int, length: int) -> Arrays:
    """Text in BERT's vocabulary. The first row is full, and the others end in more and more padding."""
    start, end = 101, 102
    lengths = np.linspace(length, (length + 1) // 2, batch).astype(int)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = prose(batch, length) * mask
    ids[:, 0] = start
    ids[np.arange(batch), lengths - 1] = end
    return {"input_ids": ids, "attention_mask": mask}


def typed_text(batch: int, length: int) -> Arrays:
    return {**padded_text(batch, length), "token_type_ids": np.zeros((batch, length), np.int64)}


def random_text(batch: int, length: int) -> Arrays:
    """The same inputs with no tokenizer to download, for a model whose weights are random too."""
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def file_bytes(batch: int, length: int) -> Arrays:
    """Magika's input: the bytes of a file whose type is wanted, here prose and JSON by turns."""
    files = [" ".join(SENTENCES), json.dumps([{"id": n, "text": text} for n, text in enumerate(SENTENCES)], indent=2)]
    rows = [np.resize(list(files[row % 2][row:].encode()), length) for row in range(batch)]
    return {"bytes": np.array(rows, np.int32)}


def phonemes(batch: int, count: int) -> Arrays:
    """Piper's input, with both noise scales zero so that its output repeats."""
    repo, file = PIPER
    table = json.loads(Path(hf_hub_download(repo, f"{file}.json")).read_bytes())["phoneme_id_map"]
    spoken = (PHONEMES * (1 + count // len(PHONEMES)))[:count]
    ids = [table[symbol][0] for symbol in f"^_{'_'.join(spoken)}_$"]
    return {
        "input": np.array([ids] * batch, np.int64),
        "input_lengths": np.full(batch, len(ids), np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def recording() -> NDArray[Any]:
    """The first sentence, spoken by Piper."""

    def speak(path: Path) -> None:
        import onnxruntime
        from scipy.signal import resample_poly

        voice = onnxruntime.InferenceSession(hf_hub_download(*PIPER))
        sound = voice.run(None, phonemes(1, len(PHONEMES)))[0].ravel()
        np.save(path, resample_poly(sound, SPEECH_RATE, PIPER_RATE).astype(np.float32))

    return np.load(cached("speech.npy", speak))


def speech(batch: int, samples: int) -> Arrays:
    audio = np.resize(recording(), (batch, samples))
    return {"audio": (audio - audio.mean()) / audio.std()}


def spectrogram(batch: int, frames: int) -> Arrays:
    """Whisper's input: a log-mel spectrogram, and the tokens that ask for an English transcript."""

    def analyse(path: Path) -> None:
        from transformers import WhisperFeatureExtractor

        np.save(path, WhisperFeatureExtractor()(recording(), sampling_rate=SPEECH_RATE).input_features[0])

    mel = np.load(cached("spectrogram.npy", analyse))[:, :frames]
    return {
        "input_features": np.stack([np.roll(mel, 50 * row, axis=1) for row in range(batch)]),
        "decoder_input_ids": np.array([[50258, 50259, 50359, 50363]] * batch, np.int64),
    }
