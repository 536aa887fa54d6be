"""quant_method "mxfp4", as gpt-oss has it: stacks of experts, and nothing else."""

import dataclasses
import math
from typing import Any

from torch import Tensor

from ...formats import Format
from .convention import Contents, Convention
from .encoded import Encoded
from .files import Entry
from .stored import Stored


class GptOss(Convention):
    ENDINGS = (("", "_blocks", "_scales"),)

    def _pair(self, name: str, keys: tuple[str, str], entries: dict[str, Entry]) -> Stored:
        blocks = entries[keys[0]]
        rows = dataclasses.replace(blocks, shape=(*blocks.shape[:-2], math.prod(blocks.shape[-2:])))
        # The model's own parameter is [experts, k, n].
        return Stored.quantized(keys, rows, entries[keys[1]]).flip()

    def row_parts(self, name: str, rows: Encoded, format: Format) -> dict[str, Tensor]:
        return {f"{name}_blocks": rows.codes.unflatten(1, (-1, 16)), f"{name}_scales": rows.scales}

    def settings(self, contents: Contents) -> dict[str, Any]:
        return {"quant_method": "mxfp4", "modules_to_not_convert": sorted(contents.ignored)}
