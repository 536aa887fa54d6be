"""The values that a format's codes can stand for, and the search for its scales."""

import dataclasses

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...formats import _RECIPES
from .._buffers import DTYPES
from .._checkpoints.encoded import MICRO_BLOCKS, NVFP4_RANGE, Encoded
from .._checkpoints.nibbles import pack

#: Multiples of plain rounding's scale. Less clips a block's largest value, for finer steps; more
#: can suit E2M1, whose steps are widest at its ends. Of equals the first wins.
_FACTORS = [2 ** (each / 12) for each in sorted(range(-9, 10), key=abs)]


class Grid:
    """A matrix's value is (level - zero point) * step, where each code has a level."""

    def __init__(self, like: Encoded) -> None:
        """Asks the library what each of the 16 codes means."""
        self.block = like.block
        self._scale_dtype, device = like.scales.dtype, like.codes.device
        if like.encoding in MICRO_BLOCKS:
            self._scale_dtype = DTYPES[_RECIPES[like.encoding].scale_dtype or ""]
        ones = torch.ones(like.scales[:1].shape, device=device).to(self._scale_dtype)
        unit = dataclasses.replace(
            like,
            codes=pack((torch.arange(like.width, device=device)[None] % 16).byte()),
            scales=ones.view(like.scales.dtype),
            amax=None,
            zero_points=None if like.zero_points is None else like.zero_points[:1] * 0,
        )
        levels = unit.values(torch.float32)[0, :16]
        # Levels are multiples of their least gap, so one is nearest to all of a cell of half that.
        distinct = levels.unique()
        self._low, self._cell = float(distinct[0]), float(distinct.diff().min()) / 2
        middles = torch.arange(self._low + self._cell / 2, float(distinct[-1]), self._cell)
        codes = (middles.to(device)[:, None] - levels).abs().argmin(1)
        self._codes, self._levels = codes.byte(), levels[codes]

    def nearest(self, values: Tensor, steps: Tensor, zeros: Tensor) -> tuple[Tensor, Tensor]:
        """The cells that the values fall in, and the values of those cells' codes."""
        scaled = torch.addcdiv(zeros - self._low, values, steps.where(steps != 0, torch.inf))
        cells = scaled.div_(self._cell).clamp_(0, len(self._levels) - 1).long()
        return cells, self._levels.take(cells).sub_(zeros).mul_(steps)

    def steps(self, rows: Encoded) -> Tensor:
        """[rows, blocks], in FP32."""
        scales = rows.scales.view(self._scale_dtype).float()
        return scales if rows.amax is None else scales * (rows.amax[:, None] / NVFP4_RANGE)

    def zeros(self, rows: Encoded) -> Tensor:
        """[rows, blocks], in FP32."""
        zeros = torch.zeros_like(rows.scales) if rows.zero_points is None else rows.zero_points
        return zeros.float()

    def with_best_scales(self, plain: Encoded, values: Tensor, importance: Tensor) -> Encoded:
        """Each block's scale gives the least squared error, with columns weighted by `importance`.

        The codes are still those of `plain`.
        """

        def in_blocks(matrix: Tensor) -> Tensor:
            padded = pad(matrix, (0, -plain.width % self.block))
            return torch.unflatten(padded, -1, (-1, self.block))

        values, importance = in_blocks(values), in_blocks(importance)
        zeros, limits = self.zeros(plain)[..., None], torch.finfo(self._scale_dtype)
        start = plain.scales.view(self._scale_dtype).float()
        best, least = plain.scales, torch.full_like(start, torch.inf)
        tried: list[Tensor] = []
        for factor in _FACTORS:
            wanted = (start * factor).clamp(limits.min, limits.max)
            scales = wanted.to(self._scale_dtype).view(best.dtype)
            if any(map(scales.equal, tried)):  # As most are, where scales are powers of two.
                continue
            tried.append(scales)
            steps = self.steps(dataclasses.replace(plain, scales=scales))
            _, rounded = self.nearest(values, steps[..., None], zeros)
            errors = rounded.sub_(values).square_().mul_(importance).sum(-1)
            best, least = scales.where(errors < least, best), least.fmin(errors)
        return dataclasses.replace(plain, scales=best)

    def with_codes(self, rows: Encoded, cells: Tensor) -> Encoded:
        return dataclasses.replace(rows, codes=pack(self._codes[cells.int()]).contiguous())
