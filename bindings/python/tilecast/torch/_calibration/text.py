"""Samples windows of tokens from a text file, reading no more of it than they take."""

import codecs
import os
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor
from transformers import AutoTokenizer

from ...errors import FileError

WINDOW_TOKENS = 512
#: What is read for each token. Prose takes 4 or 5, so this nearly always fills a window.
_BYTES_PER_TOKEN = 16
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def load_tokenizer(folder: Path, config: Any, trust_remote_code: bool) -> Any:
    problem = f"calibration needs the model's tokenizer, but {folder} has none that loads"
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            folder, config=config, trust_remote_code=trust_remote_code
        )
    except Exception as error:  # Each kind of tokenizer fails in its own way.
        raise FileError(f"{problem}: {' '.join(str(error).split())[:200]}") from error
    # Where it finds no files, transformers makes one that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise FileError(f"{problem}; add its files, such as tokenizer.json")
    return tokenizer


def sample_windows(path: Path, tokenizer: Any, tokens: int, length: int = WINDOW_TOKENS) -> Tensor:
    """[windows, length], evenly spread over the text. A short text gives fewer than `tokens`."""
    count = -(-tokens // length)
    # A model that starts each sequence with a token of its own behaves otherwise without it.
    first = [each for each in tokenizer("a")["input_ids"][:1] if each in tokenizer.all_special_ids]
    own, stretch = length - len(first), length * _BYTES_PER_TOKEN

    def encode(start: int, size: int) -> list[int]:
        return list(tokenizer(_read(file, start, size), add_special_tokens=False)["input_ids"])

    with _open(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size <= count * stretch:
            ids = encode(0, size)
        else:
            starts = (size * each // count for each in range(count))
            ids = [token for start in starts for token in encode(start, stretch)[:own]]
    count = min(count, len(ids) // own)
    if not count:
        raise FileError(f"the calibration text {path} gives {len(ids)} tokens, but needs {own}")
    starts = (len(ids) * each // count for each in range(count))
    return torch.tensor([first + ids[start : start + own] for start in starts])


def _open(path: Path) -> BinaryIO:
    if not path.is_file():
        cause = "is not a regular file" if path.exists() else "does not exist"
        raise FileError(f"the calibration text {path} {cause}")
    return path.open("rb")


def _read(file: BinaryIO, start: int, size: int) -> str:
    """Without the characters that the ends cut through."""
    file.seek(start)
    data = file.read(size)
    cut = len(data[:3]) - len(data[:3].lstrip(_CONTINUATION_BYTES)) if start else 0
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(data[cut:])
        damage = data.find(0)
    except UnicodeDecodeError as error:
        damage = cut + error.start
    if damage >= 0:
        raise FileError(
            f"the calibration text {file.name} has the byte {data[damage]:#04x} at offset "
            f"{start + damage}, but must be plain text in UTF-8"
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
