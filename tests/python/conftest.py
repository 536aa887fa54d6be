"""The tests run on the GPU if there is one, and on the emulator otherwise."""

import pytest


@pytest.fixture(scope="session")
def device():
    """PyTorch's name of the device under test."""
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and request.getfixturevalue("device") == "cpu":
        pytest.skip("needs a GPU")
