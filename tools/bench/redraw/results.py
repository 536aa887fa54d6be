"""The benchmarks' JSON reports, by case."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Record = dict[str, Any]
#: One benchmark's records, by the name of their case.
Cases = dict[str, Record]

# The script that writes each report, and what it needs beyond its defaults.
SCRIPTS = {
    "peers": [],
    "gemm": [],
    "moe": ["--peers", "compiled"],
    "decode": [],
    "lowbit": ["--forms", "*-bf16", "mxfp4-row", "int4-row", "mxfp8-row"],
    "training": [],
    "language": ["--compile-seconds", "600"],
    "vllm_layer": [],
}
# A peer's setting that language.py left out. Its other figures are good.
LATE = "not compiled within --compile-seconds"


def parts(folder: Path, script: str) -> dict[int, Path]:
    """The files of one report, in order: `script`.json, `script`-2.json and so on."""
    matches = (re.fullmatch(rf"{script}(?:-(\d+))?\.json", x.name) for x in folder.iterdir())
    return dict(sorted((int(x[1] or 1), folder / x[0]) for x in matches if x))


def _by_contender(script: str, record: Record) -> Record:
    """Gives each contender a key, so that merging replaces them one by one."""
    if script == "lowbit":
        modes = record.keys() & {"rested", "loaded"}
        return {m: {(x["name"], x["form"]): x["us"] for x in record[m]} for m in modes}
    if script == "language":
        late = {failure.split()[1] for failure in record["failures"]}
        return record | {"late": {peer: peer in late for peer in record["microseconds"]}}
    return record


def _merge(old: Record, new: Record) -> None:
    for key, value in new.items():
        if isinstance(value, dict):
            _merge(old.setdefault(key, {}), value)
        else:
            old[key] = value


@dataclass
class Results:
    device: str = ""
    by_script: dict[str, Cases] = field(default_factory=lambda: {name: {} for name in SCRIPTS})

    @classmethod
    def read(cls, folder: Path) -> "Results":
        """Raises ValueError unless all ran on one kind of GPU, and what failed was run again."""
        results = cls()
        for script in SCRIPTS:
            failures: dict[str, str] = {}
            for path in parts(folder, script).values():
                failures = results._add(script, path, failures)
            if failures:
                raise ValueError(next(iter(failures.values())))
        if not results.device:
            raise ValueError(f"{folder} has no report, such as lowbit.json")
        return results

    def _add(self, script: str, path: Path, earlier: dict[str, str]) -> dict[str, str]:
        """Returns the failures by case: this file's, and the `earlier` ones that it leaves."""
        report = json.loads(path.read_bytes())
        device = report["device"]
        if not device.startswith("NVIDIA") or self.device not in ("", device):
            raise ValueError(f"the reports must be from one GPU, but {path.name} is from {device}")
        self.device, failed, passed = device, {}, set()
        for record in report["results"]:
            if script == "peers":
                case, faults = f"{record['job']}/{record['rows']}", [record["error"]]
            else:
                case, faults = record["case"], record.get("failures", [])
            if faults := [each for each in faults if each and LATE not in each]:
                failed[case] = f"{path.name} has a failure: {faults[0]}"
            elif case != "host":
                passed.add(case)
                _merge(self.by_script[script].setdefault(case, {}), _by_contender(script, record))
        return {case: text for case, text in earlier.items() if case not in passed} | failed
