"""Softmax over rows of any width."""

import torch

import tilecast
import tilecast.language as tl


@tilecast.kernel
def softmax(x: tl.Value) -> tl.Value:
    if x.shape[-1] > 32768:
        # Registers cannot hold such a row, so each reduction reads it again.
        return tl.exp(x - x.logsumexp(-1))
    e = tl.exp(x - x.max(-1))
    # The sum is at least 1, so this saves the multiplication that `/` spends on extreme divisors.
    return e * (1 / e.sum(-1))


def reference(x: torch.Tensor) -> torch.Tensor:
    return x.float().softmax(-1).to(x.dtype)


def main() -> None:
    device, rows = ("cuda", 512) if torch.cuda.is_available() else ("cpu", 2)
    for width in (1000, 32768, 131072):
        x = 4 * torch.randn(rows, width, device=device, dtype=torch.bfloat16)
        torch.testing.assert_close(softmax(x), reference(x), rtol=2**-7, atol=0)
    print("softmax agrees with PyTorch")


if __name__ == "__main__":
    main()
