"""Carries out a plan, a chunk at a time."""

import json
import math
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...errors import FileError
from .._calibration.calibration import Calibration, Chosen
from .._checkpoints.compressed_tensors import CompressedTensors
from .._checkpoints.encoded import FP8_BLOCK, Encoded, storable_amax
from .._checkpoints.files import ShardWriter
from .._quantize import quantize
from .._scaling import compute_amax
from .choice import fused_name
from .naming import layout_of_weight
from .plan import Job, Plan, copy_of
from .rounded_rows import quantize_rows, with_fp16_scales
from .rows import Rows

_CHUNK_ELEMENTS = 1 << 22


class Writer:
    def __init__(
        self, plan: Plan, folder: Path, device: torch.device, send: Callable[..., None]
    ) -> None:
        """`folder` has an empty file for each that is written."""
        self._plan, self._folder, self._device, self._send = plan, folder, device, send
        self._source = source = plan.source
        self._jobs: dict[str, list[Job]] = defaultdict(list)
        self._layouts: dict[str, dict[str, Tensor]] = {shard: {} for shard in source.shards}
        self._homes: dict[str, str] = {}
        for name in plan.copied:
            self._place(source.shard_of(name), {name: copy_of(source, name)})
        for job in plan.jobs:
            shard = source.shard_of(job.sources[0])
            self._jobs[shard].append(job)
            convention = plan.draft.convention
            self._place(
                shard, layout_of_weight(convention, job.name, plan.format, job.shape, source.dtype)
            )
        self._bytes = sum(
            each.nbytes for layout in self._layouts.values() for each in layout.values()
        )
        # Some network file systems report no size at all.
        if (disk := shutil.disk_usage(folder)).total and disk.free < self._bytes:
            raise FileError(
                f"the output needs {self._bytes:,} bytes, but its disk has {disk.free:,} free"
            )
        self._amaxes: dict[tuple[str, int], float] = defaultdict(float)
        self._jobs_left = Counter(name for job in plan.jobs for name in job.sources)
        #: For each source, the squares of its errors and its values, and how many are not finite.
        self._sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(3, dtype=torch.float64))

    def _place(self, shard: str, tensors: dict[str, Tensor]) -> None:
        if taken := tensors.keys() & self._homes.keys():
            raise FileError(
                f"a weight's part would be called {min(taken)}, but a tensor already has that name"
            )
        self._layouts[shard] |= tensors
        self._homes |= dict.fromkeys(tensors, shard)

    def write(self, with_index: bool, calibration: Calibration | None = None) -> None:
        if self._plan.format.name == "nvfp4":
            self._find_amaxes()
        writers = {
            shard: ShardWriter(self._folder / shard, layout)
            for shard, layout in self._layouts.items()
        }
        done = set()
        for jobs, chosen in calibration.run(self._plain_matrix) if calibration else ():
            for job in jobs:
                self._quantize(job, writers[self._source.shard_of(job.sources[0])], chosen)
                done.add(job.name)
        for shard, layout in self._layouts.items():
            for name in layout.keys() & self._plan.copied.keys():
                self._copy(name, writers[shard])
            for job in self._jobs[shard]:
                if job.name not in done:
                    self._quantize(job, writers[shard], {})
        used = {key for stored in self._source.weights.values() for key in stored.keys}
        for key in self._source.entries.keys() - used:
            self._report(key, False, "left out: a static scale")
        if with_index:
            index = {
                "metadata": {"total_size": self._bytes},
                "weight_map": dict(sorted(self._homes.items())),
            }
            self._write_json("model.safetensors.index.json", index)
        self._write_json("config.json", self._config())

    def _find_amaxes(self) -> None:
        """Matrices that loaders fuse share one global scale, and may lie in different shards."""
        for number, job in enumerate(self._plan.jobs, 1):
            self._send("status", text=f"Finding global scale {number} of {len(self._plan.jobs)}")
            for expert, values in self._chunks(job):
                found = float(compute_amax(values, self._plan.format))
                self._amaxes[_family(job), expert] = max(self._amaxes[_family(job), expert], found)

    def _chunks(self, job: Job) -> Iterator[tuple[int, Tensor]]:
        """They end where blocks do, so the scales of one simply follow those of the last."""
        rows, width = job.shape[-2:]
        for expert, matrix in enumerate(job.matrices):
            step = max(_CHUNK_ELEMENTS // width // FP8_BLOCK, 1) * FP8_BLOCK
            whole = None
            if not all(part.streams for part in matrix):
                whole = torch.cat([part.values(torch.float32, self._device) for part in matrix])
            for start in range(job.start, job.start + rows, step):
                stop = min(start + step, job.start + rows)
                yield (
                    expert,
                    whole[start:stop]
                    if whole is not None
                    else _read(matrix, start, stop, self._device),
                )

    def _plain_matrix(self, job: Job, expert: int) -> tuple[Tensor, Encoded]:
        alone = job._replace(matrices=[job.matrices[expert]])
        values = torch.cat([chunk for _, chunk in self._chunks(alone)])
        return values, self._round(job, expert, values)

    def _round(self, job: Job, expert: int, values: Tensor) -> Encoded:
        format, convention = self._plan.format, self._plan.draft.convention
        scale_dtype = (
            convention.scale_dtype if isinstance(convention, CompressedTensors) else torch.float32
        )
        if format.name == "nvfp4":
            amax = storable_amax(values.new_full((1,), self._amaxes[_family(job), expert]))
            rows = Encoded.of(quantize(values, format, amax=amax))
        elif format.name == "fp8-row" and scale_dtype != torch.float32:
            rows = Encoded.of(quantize_rows(values, scale_dtype))
        elif format.name == "fp8-block" and scale_dtype == torch.float16:
            rows = with_fp16_scales(Encoded.of(quantize(values, format)), values)
        elif format.name == "int4":  # Its scales get the dtype in which loaders keep them.
            rows = Encoded.of(quantize(values.to(self._source.dtype), format))
        else:
            rows = Encoded.of(quantize(values, format))
        return rows

    def _quantize(self, job: Job, writer: ShardWriter, chosen: Chosen) -> None:
        format, convention = self._plan.format, self._plan.draft.convention
        sums, last, row = torch.zeros(3, dtype=torch.float64), None, 0
        for expert, values in self._chunks(job):
            if (calibrated := chosen.get((job.name, expert))) is None:
                rows = self._round(job, expert, values)
            else:
                rows = calibrated[row : row + len(values)]
            row = (row + len(values)) % job.shape[-2]
            parts = convention.row_parts(job.name, rows, format)
            if expert != last:
                parts |= convention.matrix_parts(job.name, rows, format, job.shape[-2])
            for key, piece in parts.items():
                writer.append(key, piece)
            last = expert
            errors = rows.values(torch.float32).sub_(values)
            norms = [torch.linalg.vector_norm(each).double() ** 2 for each in (errors, values)]
            lost = 0 if norms[1].isfinite() else values.isfinite().logical_not_().sum()
            sums += torch.tensor([*norms, lost])
        for name in job.sources:
            self._sums[name] += sums
            self._jobs_left[name] -= 1
            if not self._jobs_left[name]:
                self._report_quantized(name, *self._sums.pop(name).tolist())

    def _report_quantized(self, name: str, errors: float, values: float, lost: float) -> None:
        error = math.sqrt(errors / values) if values else 0
        self._report_weight(
            name, True, f"error {error:.2%}" if math.isfinite(error) else "error not finite"
        )
        if lost:
            text = (
                f"tensor '{name}' has NaN or Inf in {lost:.0f} of its values; those that share "
                "their scales may be lost"
            )
            self._send("warning", text=text)

    def _copy(self, name: str, writer: ShardWriter) -> None:
        stored = self._source.weights[name]
        if stored.scaling:
            writer.append(name, stored.whole(self._source.dtype, self._device))
        else:
            for start in range(0, stored.data.elements, _CHUNK_ELEMENTS):
                writer.append(
                    name,
                    stored.data.read(start, min(start + _CHUNK_ELEMENTS, stored.data.elements)),
                )
        self._report_weight(
            name,
            False,
            f"{'dequantized' if stored.scaling else 'copied'}: {self._plan.copied[name]}",
        )

    def _report_weight(self, name: str, quantized: bool, outcome: str) -> None:
        codes, *scales = self._source.weights[name].keys
        self._report(codes, quantized, outcome)
        for key in scales:
            self._report(key, False, "read with its weight")

    def _report(self, key: str, quantized: bool, outcome: str) -> None:
        self._send("tensor", name=key, quantized=quantized, outcome=outcome)
        self._send("read", bytes=self._source.entries[key].on_meta().nbytes)

    def _config(self) -> dict[str, Any]:
        draft = self._plan.draft
        dtype = draft.plain.config.dtype
        config = _rewritten(self._source.config, None if dtype == self._source.dtype else dtype)
        return config | {"quantization_config": draft.settings}

    def _write_json(self, name: str, value: object) -> None:
        with (self._folder / name).open("r+") as file:
            print(json.dumps(value, indent=2), file=file)


def _family(job: Job) -> str:
    """A stack's own matrices hold all that is fused."""
    return fused_name(job.name.removesuffix(".weight")) if len(job.shape) == 2 else job.name


def _read(matrix: list[Rows], start: int, stop: int, device: torch.device) -> Tensor:
    chunks, first = [], 0
    for piece in (piece for part in matrix for piece in part.pieces):
        low, high = max(start - first, 0), min(stop - first, piece.stop - piece.start)
        if low < high:
            chunks.append(
                piece.stored.values(
                    piece.start + low, piece.start + high, torch.float32, device
                ).float()
            )
        first += piece.stop - piece.start
    return torch.cat(chunks) if chunks[1:] else chunks[0]


def _rewritten(config: dict[str, Any], dtype: torch.dtype | None) -> dict[str, Any]:
    """Without the source's quantization, and with `dtype`, in the inner configs too."""
    changed = {
        key: _rewritten(value, dtype)
        if key.endswith("_config") and isinstance(value, dict)
        else value
        for key, value in config.items()
        if key not in ("quantization_config", "compression_config")
    }
    if dtype is not None and "model_type" in config:
        changed.pop("torch_dtype", None)
        changed["dtype"] = str(dtype).removeprefix("torch.")
    return changed
