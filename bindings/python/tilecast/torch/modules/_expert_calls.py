"""Experts for the models of transformers that call them in ways of their own."""

import torch
from torch import Tensor

from ._experts import Experts


class BatchedExperts(Experts):
    """DBRX's, whose hidden states keep their batches."""

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        tokens = hidden_states.reshape(-1, self.hidden_size)
        output = super().forward(tokens, top_k_index, top_k_weights)
        return output.view(len(hidden_states), -1, self.hidden_size)


class DenseExperts(Experts):
    """Llama 4's, which each get every token: times its routing weight, and so mostly zeros."""

    def forward(self, hidden_states: Tensor) -> Tensor:  # type: ignore[override]
        rows = hidden_states.reshape(self.num_experts, -1, self.hidden_size)
        experts = torch.arange(self.num_experts, dtype=torch.int32, device=rows.device)
        # With no biases, a row of zeros gives zeros.
        ids = torch.where(rows.any(-1), experts[:, None], -1).view(-1, 1)
        return super().forward(rows.flatten(0, 1), ids, torch.ones_like(ids, dtype=torch.float32))


class SharedExperts(Experts):
    """Inkling's, which every token takes, each with a weight."""

    def forward(self, hidden_states: Tensor, gammas: Tensor) -> Tensor:  # type: ignore[override]
        weights = gammas.reshape(-1, self.num_experts)
        ids = torch.arange(self.num_experts, dtype=torch.int32, device=weights.device)
        tokens = hidden_states.reshape(-1, self.hidden_size)
        return super().forward(tokens, ids.repeat(len(weights), 1), weights).view_as(hidden_states)


class IdentityExperts(Experts):
    """LongCat's, where an id past the last expert passes the token through."""

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        passed = (top_k_weights * (top_k_index >= self.num_experts)).sum(-1, keepdim=True)
        output = super().forward(hidden_states, top_k_index, top_k_weights)
        return output + (hidden_states * passed).to(output.dtype)
