"""The benchmarks' JSON reports, by case."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Record = dict[str, Any]

# The script that writes each report, and what it needs beyond its defaults.
SCRIPTS = {"gemm": [], "moe": ["--peers", "compiled"], "peers": []}
LARGE_ROWS = 16384


@dataclass
class Results:
    device: str
    # By job and rows.
    jobs: dict[tuple[str, int], Record]
    products: dict[str, Record]
    layers: dict[str, Record]

    @classmethod
    def read(cls, folder: Path) -> "Results":
        """Raises ValueError unless all ran on one kind of GPU, and nothing failed."""
        reports = {name: json.loads((folder / f"{name}.json").read_bytes()) for name in SCRIPTS}
        devices = {report["device"] for report in reports.values()}
        if len(devices) != 1 or not min(devices).startswith("NVIDIA"):
            raise ValueError(f"the reports must be from one GPU, not from {sorted(devices)}")
        for name, report in reports.items():
            for record in report["results"]:
                if failure := record.get("failures") or (name == "peers" and record["error"]):
                    raise ValueError(f"{name}.json has a failure: {failure}")
        products, layers, jobs = (report["results"] for report in reports.values())
        return cls(
            devices.pop(),
            {(each["job"], each["rows"]): each for each in jobs},
            {each["case"]: each for each in products},
            {each["case"]: each for each in layers},
        )

    def speed_over_compiled(self, job: str, rows: int = LARGE_ROWS) -> float:
        record = self.jobs[job, rows]
        return float(record["compiled_us"] / record["tilecast_us"])
