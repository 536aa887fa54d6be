"""The manual's examples run as they are printed."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_examples_of_the_pytorch_page(monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert examples
    monkeypatch.chdir(ROOT)
    exec("\n".join(examples), {})
