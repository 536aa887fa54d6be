#!/usr/bin/env python3
"""Times decode against reading the weights: layers from logits, skewed routing, and `Linear`.

Every output is checked against FP64, before and after timing. The exit status is 1 if anything
failed.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import lowbit_pytorch
import lowbit_tilecast
import torch
from lowbit import SECONDS_A_RACE, Contender, check
from lowbit_cases import BF16, FOUR_BITS, FP8, SUBJECTS, Form, Subject
from lowbit_problems import Entrant, problem_of
from options import Joined, add_names, numbers
from report import Benchmark, Record, add_options, attempt
from timing import Graph, interleaved_microseconds

LAYER_FORMS = FP8, Form("mxfp4")
LINEAR_FORMS = FP8, Form("fp8-row", "fp8-row"), *map(Form, FOUR_BITS), BF16
TOKENS = {"logits": (1, 2, 4, 8), "skew": (64, 256), "linear": (1, 4, 16)}


@dataclass(frozen=True)
class Case:
    """All its subjects in all its forms take turns."""

    name: str
    subjects: tuple[Subject, ...]
    forms: tuple[Form, ...]
    tokens: int

    @property
    def label(self) -> str:
        return f"{self.name} ({', '.join(form.name for form in self.forms)})"

    def tiny(self) -> "Case":
        subjects = tuple(subject.tiny() for subject in self.subjects)
        return replace(self, subjects=subjects, tokens=min(self.tokens, 24))


def _races() -> Iterator[tuple[str, tuple[Subject, ...], list[tuple[Form, ...]]]]:
    # Many layers at once would not fit the card.
    apart = [(form,) for form in LAYER_FORMS]
    for name, subject in SUBJECTS.items():
        model = name.removeprefix("layer-")
        if subject.kind == "layer":
            yield f"logits-{model}", (replace(subject, routing="logits"),), [*apart]
            yield f"skew-{model}", (subject, replace(subject, routing="skewed")), [*apart]
        elif subject.kind == "linear":
            yield name, (subject,), [LINEAR_FORMS]


RACES = [name for name, *_ in _races()]


def cases(names: list[str], tokens: list[int]) -> Iterator[Case]:
    for name, subjects, races in (each for each in _races() if each[0] in names):
        for forms in races:
            for count in tokens or TOKENS[name.partition("-")[0]]:
                yield Case(f"{name}-{count}", subjects, forms, count)


class Decode(Benchmark):
    header = (
        "Times are in µs: a call's, that of its weights at the copy rate, and the difference;\n"
        "then a token's relative error against FP64. BF16 is PyTorch's."
    )

    def contenders(self, case: Case, sets: int = 1) -> Iterator[Contender]:
        for subject in case.subjects:
            problem = problem_of(subject, case.tokens, self.bench.device)
            for form in case.forms:
                if form == BF16:
                    load = partial(lowbit_pytorch.load_bf16, problem)
                else:
                    load = partial(lowbit_tilecast.load, problem, form, {})
                routing = subject.routing if subject.experts else ""
                yield Contender(Entrant(routing, "", form, load), problem, sets)

    def measure(self, case: Case, record: Record) -> None:
        graphs: dict[Contender, Graph] = {}
        for contender in self.contenders(case, sets=0):
            with attempt(f"{case.name}, {contender.entrant.form.name}", record):
                contender.launch(0)
                check(case.name, contender, 0, record)
                graphs[contender] = Graph(contender.launch, contender.sets, self.bench.device)
        for contender in graphs:
            contender.poison()
        times = interleaved_microseconds([*graphs.values()], SECONDS_A_RACE["rested"])
        for contender, time in zip(graphs, times, strict=True):
            name = f"{contender.entrant.form.name} {contender.entrant.name}".strip()
            least = contender.least_bytes / self.bench.copy_rate
            error = check(case.name, contender, contender.sets - 1, record)
            record[name] = {"us": time, "weights_us": least, "error": error}
            figures = f"{time:7.1f}{least:7.1f}{time - least:+7.1f}{error:8.4f}"
            print(f"{case.name:24}{name:26}{figures}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_names(parser, "--cases", RACES)
    text = "default: 1 to 8 from logits, 64 and 256 with skew, and 1 to 16 for a linear"
    parser.add_argument("--tokens", type=numbers, nargs="+", action=Joined, default=[], help=text)
    add_options(parser)
    arguments = parser.parse_args()
    chosen = cases(arguments.cases, arguments.tokens)
    with torch.no_grad():
        return Decode(arguments).run([x.tiny() if arguments.tiny else x for x in chosen])


if __name__ == "__main__":
    sys.exit(main())
