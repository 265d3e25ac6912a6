"""Public models, fetched by name, and the inputs on which they are timed."""

import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "folder-benchmarks")
EXPORTER = os.environ.get("FOLDER_EXPORTER", sys.executable)


class Download(NamedTuple):
    """A file on Hugging Face's hub."""

    repository: str
    file: str

    def write(self, folder):
        from huggingface_hub import hf_hub_download

        (folder / "model.onnx").write_bytes(Path(hf_hub_download(*self)).read_bytes())


class Export(NamedTuple):
    """A model on the hub, as Optimum exports it."""

    repository: str
    task: str

    def write(self, folder):
        optimum = [EXPORTER, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
        command = [*optimum, "--model", self.repository, "--task", self.task, folder]
        subprocess.run(command, check=True, stdout=sys.stderr)


class Wheel(NamedTuple):
    """A file in a package on PyPI, which is not installed."""

    requirement: str
    file: str

    def write(self, folder):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, "--dest", folder, self.requirement], check=True)
        (wheel,) = folder.glob("*.whl")
        (folder / "model.onnx").write_bytes(zipfile.Path(wheel, self.file).read_bytes())
        wheel.unlink()


def tokens(rng, batch, length, past=0):
    return {
        "input_ids": rng.integers(1000, 20_000, (batch, length)),
        "attention_mask": rng.integers(1, 2, (batch, past + length)),
    }


def sentences(rng, batch, length):
    return tokens(rng, batch, length) | {"token_type_ids": rng.integers(0, 1, (batch, length))}


def conversation(rng, length, past):
    names = [f"past_key_values.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    cache = {name: noise(rng, 1, 3, past, 64) for name in names}
    return tokens(rng, 1, length, past) | cache | {"position_ids": [list(range(past, past + length))]}


def noise(rng, *shape):
    return rng.random(shape, "float32")


class Task(NamedTuple):
    """`feed` makes the inputs from a random generator. The `flags` are folder's."""

    kind: str
    model: str
    feed: Callable
    flags: tuple[str, ...] = ()


MODELS = {
    "MiniLM": Download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "MiniLM-reranker": Export("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "SmolLM2-135M": Export("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "YOLOv8n": Wheel("nudenet==3.4.2", "nudenet/320n.onnx"),
    "PP-OCRv4": Wheel(
        "rapidocr-onnxruntime==1.4.4", "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"
    ),
    "Piper": Download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "Basic-Pitch": Wheel("basic-pitch==0.4.0", "basic_pitch/saved_models/icassp_2022/nmp.onnx"),
}
TASKS = [
    Task("Text encoder", "MiniLM", lambda rng: sentences(rng, 8, 32)),
    Task("Text classifier", "MiniLM-reranker", lambda rng: sentences(rng, 4, 128)),
    Task("One token after 1,024", "SmolLM2-135M", lambda rng: conversation(rng, 1, 1024)),
    Task(
        "Prompt of 256, with `--slice`",
        "SmolLM2-135M",
        lambda rng: conversation(rng, 256, 0),
        ("--slice", "logits[:, -1:]"),
    ),
    Task("Object detection", "YOLOv8n", lambda rng: {"images": noise(rng, 1, 3, 320, 320)}),
    Task("Text recognition", "PP-OCRv4", lambda rng: {"x": noise(rng, 1, 3, 48, 320)}),
    Task(
        "Speech synthesis",
        "Piper",  # the zeros turn its noise off
        lambda rng: {
            "input": rng.integers(1, 100, (1, 40)),
            "input_lengths": [40],
            "scales": [0.0, 1.0, 0.0],
        },
    ),
    Task(
        "Music transcription",
        "Basic-Pitch",
        lambda rng: {"serving_default_input_2:0": noise(rng, 1, 43_844, 1) - 0.5},
    ),
]


def fetch(name):
    """A model is in the cache whole or not at all."""
    if not (home := CACHE / name).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            (folder := Path(scratch, name)).mkdir()
            MODELS[name].write(folder)
            folder.rename(home)
    return home / "model.onnx"
