"""Cross entropy that overwrites the logits with their gradient, and so needs no more memory."""

import torch

import tilecast
import tilecast.language as tl


@tilecast.kernel
def cross_entropy(logits: tl.Value, targets: tl.Value, scale: float) -> tl.Value:
    """Gives each row's loss. The gradient is that of `scale` times their sum."""
    target = targets[..., None]
    counts = target >= 0
    log_sum = logits.logsumexp(-1)
    loss = tl.where(counts, log_sum - tl.take_along_axis(logits, target), 0)
    gradient = tl.exp(logits - log_sum) - (tl.column_index(logits) == target)
    logits[...] = gradient * tl.where(counts, scale, 0)
    return loss[..., 0].to("fp32")


def reference(logits: torch.Tensor, targets: torch.Tensor, scale: float) -> torch.Tensor:
    x, target = logits.float(), targets[:, None]
    counts, log_sum = target >= 0, x.logsumexp(-1, keepdim=True)
    loss = (log_sum - x.gather(-1, target.clamp(min=0))) * counts
    is_target = torch.arange(x.shape[-1], device=x.device) == target
    logits.copy_(((x - log_sum).exp() - is_target.float()) * (counts * scale))
    return loss[:, 0]


def make_inputs(
    rows: int, classes: int, device: torch.device | str
) -> tuple[torch.Tensor, torch.Tensor, float]:
    logits = 4 * torch.randn(rows, classes, device=device, dtype=torch.bfloat16)
    targets = torch.randint(classes, (rows,), device=device)
    targets[0] = -100
    return logits, targets, 1 / (rows - 1)


def main() -> None:
    device, rows = ("cuda", 256) if torch.cuda.is_available() else ("cpu", 3)
    logits, targets, scale = make_inputs(rows, 151936, device)
    x = logits.float().requires_grad_()
    expected = torch.nn.functional.cross_entropy(x, targets, reduction="none")
    (expected.sum() * scale).backward()
    torch.testing.assert_close(
        cross_entropy(logits, targets, scale), expected, rtol=1e-5, atol=1e-4
    )
    torch.testing.assert_close(logits.float(), x.grad, rtol=2**-7, atol=1e-8)
    print("cross_entropy agrees with PyTorch")


if __name__ == "__main__":
    main()
