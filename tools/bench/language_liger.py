"""Liger's kernels for the jobs of examples/kernels, with the settings that Liger gives them."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from language_cases import Case
from torch import Tensor


def _ops(name: str) -> Any:
    return importlib.import_module(f"liger_kernel.ops.{name}")


def cross_entropy(logits: Tensor, targets: Tensor, scale: float) -> Tensor:
    """Launches the kernel alone, since Liger's wrapper waits for the GPU."""
    rows, classes = logits.shape
    loss, kernel = (
        logits.new_zeros(rows, dtype=torch.float32),
        _ops("cross_entropy").liger_cross_entropy_kernel,
    )
    given = {
        **dict.fromkeys(kernel.arg_names, 0),
        **dict.fromkeys(
            ("weight_ptr", "z_loss_ptr", "token_accuracy_ptr", "predicted_tokens_ptr", "softcap")
        ),
        **dict.fromkeys(("lse_square_scale", "label_smoothing", "weight_sum"), 0.0),
        **dict.fromkeys(("n_non_ignore", "sum_non_ignore_weight"), round(1 / scale)),
        **dict.fromkeys(("Y_stride", "loss_stride", "HAS_GRADIENTS"), 1),
        **{"X_ptr": logits, "X_stride": classes, "Y_ptr": targets, "loss_ptr": loss},
        **{"n_cols": classes, "ignore_index": -100, "reduction": "mean", "BLOCK_SIZE": 32768},
    }
    kernel[(rows,)](**{name: given[name] for name in kernel.arg_names}, num_warps=32)
    # Liger's losses are scaled too.
    return loss.div_(scale)


def rmsnorm_backward(dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor) -> Any:
    ops = _ops("rms_norm")
    block, warps = ops.calculate_settings(x.shape[1])
    gemma = ops._str_to_casting_mode["gemma"]
    return ops.rms_norm_backward(dy, x, weight, rstd, 0.0, gemma, block, warps, False, None)


def variants(case: Case, rows: int) -> Iterator[tuple[str, Callable[..., Any]]]:
    example, width = case.example, case.width
    if example == "softmax" and width <= 65536:
        yield "", lambda x: _ops("softmax")._softmax_forward(x)[0]
    elif example in ("cross_entropy", "rmsnorm_backward"):
        yield "", cross_entropy if example == "cross_entropy" else rmsnorm_backward
