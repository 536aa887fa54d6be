"""SmoothQuant's activations: each channel is scaled, and each token gets INT8 with a zero point."""

import torch

import tilecast
import tilecast.language as tl


@tilecast.kernel
def int8_smooth(x: tl.Value, smoothing: tl.Value) -> tuple[tl.Value, tl.Value, tl.Value]:
    """x * smoothing is about (codes - zero_point) * scale."""
    y = x * smoothing
    low, high = tl.minimum(y.min(-1), 0), tl.maximum(y.max(-1), 0)
    scale = tl.maximum(high - low, 1e-10) / 255
    zero_point = tl.round(-128 - low / scale)
    codes = tl.fma(y, 1 / scale, zero_point)
    return codes.to("int8"), scale.to("fp32"), zero_point.to("int32")


def reference(x: torch.Tensor, smoothing: torch.Tensor) -> tuple[torch.Tensor, ...]:
    y = x.float() * smoothing
    low, high = y.amin(-1, keepdim=True).clamp(max=0), y.amax(-1, keepdim=True).clamp(min=0)
    scale = (high - low).clamp(min=1e-10) / 255
    zero_point = (-128 - low / scale).round()
    codes = (y / scale + zero_point).round().clamp(-128, 127)
    return codes.to(torch.int8), scale, zero_point.int()


def make_inputs(rows: int, width: int, device: torch.device | str) -> tuple[torch.Tensor, ...]:
    x = torch.randn(rows, width, device=device, dtype=torch.bfloat16) + 0.5
    return x, torch.rand(width, device=device, dtype=torch.bfloat16) + 0.5


def main() -> None:
    device, rows = ("cuda", 4096) if torch.cuda.is_available() else ("cpu", 5)
    x, smoothing = make_inputs(rows, 7168, device)
    codes, scale, zero_point = int8_smooth(x, smoothing)
    expected = reference(x, smoothing)
    torch.testing.assert_close(scale, expected[1])
    # Either can round a tie the other way.
    torch.testing.assert_close(zero_point, expected[2], rtol=0, atol=1)
    torch.testing.assert_close(codes - zero_point, expected[0] - expected[2], rtol=0, atol=1)
    error = (codes.int() - zero_point) * scale - x.float() * smoothing
    assert (error.abs() <= 0.501 * scale).all()
    print("int8_smooth agrees with PyTorch")


if __name__ == "__main__":
    main()
