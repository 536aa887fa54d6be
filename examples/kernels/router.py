"""An MoE router: softmax or sigmoid scores, and each token's best experts with their shares."""

import torch

import tilecast
import tilecast.language as tl


@tilecast.kernel
def router(logits: tl.Value, scoring: str, k: tl.Constant[int] = 8) -> tuple[tl.Value, tl.Value]:
    # Both scores rise with the logit, so only the chosen need one.
    best, experts = tl.top_k(logits, k)
    scores = tl.sigmoid(best) if scoring == "sigmoid" else tl.exp(best - best[..., :1])
    return (scores / scores.sum(-1)).to("fp32"), experts


def reference(logits: torch.Tensor, scoring: str, k: int = 8) -> tuple[torch.Tensor, torch.Tensor]:
    scores = logits.float().sigmoid() if scoring == "sigmoid" else logits.float().softmax(-1)
    best, experts = scores.topk(k)
    return best / best.sum(-1, keepdim=True), experts.int()


def make_inputs(tokens: int, experts: int, device: torch.device | str) -> torch.Tensor:
    """No two logits of a token are so close that rounding its scores could make a tie."""
    ranks = torch.rand(tokens, experts, device=device).argsort(-1)
    return (ranks + torch.rand(tokens, experts, device=device) / 2) * (6 / experts) - 3


def main() -> None:
    device, tokens = ("cuda", 16384) if torch.cuda.is_available() else ("cpu", 16)
    logits = make_inputs(tokens, 256, device)
    for scoring in ("softmax", "sigmoid"):
        torch.testing.assert_close(router(logits, scoring), reference(logits, scoring))
    print("router agrees with PyTorch")


if __name__ == "__main__":
    main()
