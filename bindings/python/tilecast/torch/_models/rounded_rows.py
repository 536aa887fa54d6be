"""FP8 for compressed-tensors, whose loaders keep scales in the model's 16-bit dtype."""

import dataclasses
from functools import cache

import torch
from torch import Tensor

from .._checkpoints.encoded import FP8_BLOCK, Encoded
from .._program import Program
from .._quantized import QuantizedTensor

#: The dialect's name, and the least scale. The recipe's own floor would round to 0 in FP16.
_TYPES = {torch.bfloat16: ("bf16", 1e-10 / 448), torch.float16: ("f16", 2.0**-24)}

_TEXT = """
!row = tensor<1x{tile}xf32>
!code_row = tensor<1x{tile}xf8E4M3FN>
!one = tensor<1x1xf32>
!narrow_one = tensor<1x1x{type}>
!values = !tile.view<f32>
!codes = !tile.view<f8E4M3FN>
!scales = !tile.view<f32, per = [1, 0]>

func.func @rounded_rows(%values: !values, %codes: !codes, %scales: !scales)
    attributes {{tile.domain = #tile.domain<tile = [1, {tile}]>}} {{
  %x = tile.load %values : !values -> !row
  %amax = tile.reduce absmax %x over [1, {tile}] : !row -> !one

  %largest = arith.constant dense<448.0> : !one
  %least = arith.constant dense<{least:.17e}> : !one
  %exact = arith.divf %amax, %largest : !one
  %positive = arith.maxnumf %exact, %least : !one
  %narrow = tile.convert %positive : !one -> !narrow_one
  %scale = tile.convert %narrow : !narrow_one -> !one
  tile.store %scale, %scales : !one -> !scales

  %divisor = tile.broadcast %scale : !one -> !row
  %scaled = arith.divf %x, %divisor : !row
  %rounded = tile.convert %scaled : !row -> !code_row
  tile.store %rounded, %codes : !code_row -> !codes
  return
}}"""


@cache
def _program(tile: int, dtype: torch.dtype) -> Program:
    name, least = _TYPES[dtype]
    return Program(_TEXT.format(tile=tile, type=name, least=least))


def quantize_rows(values: Tensor, scale_dtype: torch.dtype) -> QuantizedTensor:
    """Takes FP32. Each scale is rounded to `scale_dtype` before the row is divided by it."""
    rows, width = values.shape
    codes, scales = (
        values.new_empty(rows, width, dtype=torch.float8_e4m3fn),
        values.new_empty(rows, 1),
    )
    _program(max(1 << (width - 1).bit_length(), 128), scale_dtype)([values], [codes, scales])
    return QuantizedTensor.from_parts(codes, scales, "fp8-row")


def with_fp16_scales(blocks: Encoded, values: Tensor) -> Encoded:
    """Takes the fp8-block of FP32 `values`, and quantizes them again by scales that FP16 holds."""
    least = _TYPES[torch.float16][1]
    scales = ((blocks.scales / least).ceil() * least).half().float()
    scaled = values / scales.repeat_interleave(FP8_BLOCK, 1)[:, : blocks.width]
    codes = scaled.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    return dataclasses.replace(blocks, codes=codes, scales=scales)
