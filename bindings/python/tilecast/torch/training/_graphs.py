"""Puts an autograd function into the graph of torch.compile, which then sees only its ops."""

from typing import Any

from torch._dynamo import allow_in_graph

from ._function import Function


def apply_in_graph(name: str, *arguments: Any) -> Any:
    return Function.ALL[name].apply(*arguments)


allow_in_graph(apply_in_graph)
