"""Turns a text into a vector with a sentence-transformers model, from Hugging Face or from a folder."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from reach_embedder.encoder import load_encoder

# Enough for a request or a description, and it bounds the time one text can take.
MAX_TOKENS = 256

_POOLING = "1_Pooling/config.json"
_FILES = ("config.json", "modules.json", "sentence_bert_config.json", _POOLING, "tokenizer.json", "model.safetensors")
_STAGES = {"Transformer", "Pooling", "Normalize"}


class ModelError(OSError):
    """The model could not be fetched, or is of a kind that cannot run here."""


class Transformer:
    """One BERT or XLM-RoBERTa network with its tokenizer and pooling."""

    def __init__(self, name: str, *, threads: int = 1) -> None:
        try:
            folder = _fetch(name)
            self._first_token_only = _pools_first_token(folder)
            trained_length = json.loads((folder / "sentence_bert_config.json").read_bytes())["max_seq_length"]
            tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
            tokenizer.padding, tokenizer.truncation = None, Truncation(min(trained_length, MAX_TOKENS))
            self._tokenizer = tokenizer.compile()
            self._encoder = load_encoder(folder, threads)
        except Exception as error:  # the tokenizer and safetensors readers raise nothing narrower
            raise ModelError(f"cannot load the model {name}: {error}") from error

    def embed(self, text: str) -> tuple[NDArray[np.float32], int]:
        """A unit vector for the start of `text`, and the number of tokens read."""
        tokens = self._tokenizer.encode(text).ids
        states = np.asarray(self._encoder.forward_batch([tokens]).last_hidden_state)[0]
        pooled = states[0] if self._first_token_only else states.mean(axis=0)
        return pooled / np.linalg.norm(pooled), len(tokens)


def _fetch(name: str) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if folder.is_absolute() or name.startswith("."):
        raise ValueError("no such folder")
    try:
        # A model that is already here starts at once, with or without a network, and keeps its vectors.
        paths = [hf_hub_download(name, file, local_files_only=True) for file in _FILES]
    except FileNotFoundError:
        paths = [hf_hub_download(name, file) for file in _FILES]
    return Path(paths[0]).parent


def _pools_first_token(folder: Path) -> bool:
    """Refuses what would load but give other vectors than the model's authors meant."""
    stages = {stage["type"].rpartition(".")[2] for stage in json.loads((folder / "modules.json").read_bytes())}
    if unknown := stages - _STAGES:
        raise ValueError(f"its {', '.join(sorted(unknown))} stage is not supported")
    pooling = json.loads((folder / _POOLING).read_bytes())
    # Older files have a flag for each mode, newer ones a single name.
    modes = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if "_mode_" in key and on]
    mode = pooling.get("pooling_mode") or "+".join(modes)
    if mode not in ("cls", "cls_token", "mean", "mean_tokens"):
        raise ValueError(f"its {mode} pooling is not supported")
    return mode.startswith("cls")
