"""Both gradients of RMSNorm in one pass. The weight's has the same bytes in each run."""

import torch

import tilecast
import tilecast.language as tl


@tilecast.kernel
def rmsnorm_backward(
    dy: tl.Value, x: tl.Value, weight: tl.Value, rstd: tl.Value
) -> tuple[tl.Value, tl.Value]:
    normed = x * rstd[..., None]
    scaled = dy * weight
    dx = (scaled - normed * (scaled * normed).mean(-1)) * rstd[..., None]
    return dx, (dy * normed).sum(0).to("fp32")


def reference(
    dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, rstd: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    normed, scaled = x * rstd[:, None], dy.float() * weight
    dx = (scaled - normed * (scaled * normed).mean(-1, keepdim=True)) * rstd[:, None]
    return dx.to(x.dtype), (dy * normed).sum(0)


def make_inputs(rows: int, width: int, device: torch.device | str) -> tuple[torch.Tensor, ...]:
    dy, x = torch.randn(2, rows, width, device=device, dtype=torch.bfloat16)
    weight = torch.randn(width, device=device, dtype=torch.bfloat16)
    return dy, x, weight, (x.float().square().mean(-1) + 1e-6).rsqrt()


def main() -> None:
    device, rows = ("cuda", 4096) if torch.cuda.is_available() else ("cpu", 21)
    dy, x, weight, rstd = make_inputs(rows, 7168, device)
    leaves = x.float().requires_grad_(), weight.float().requires_grad_()
    torch.rms_norm(leaves[0], [7168], leaves[1], 1e-6).backward(dy.float())
    dx, dweight = rmsnorm_backward(dy, x, weight, rstd)
    torch.testing.assert_close(dx.float(), leaves[0].grad, rtol=2**-7, atol=1e-5)
    torch.testing.assert_close(dweight, leaves[1].grad, rtol=1e-4, atol=1e-3)
    assert torch.equal(dweight, rmsnorm_backward(dy, x, weight, rstd)[1])
    print("rmsnorm_backward agrees with PyTorch")


if __name__ == "__main__":
    main()
