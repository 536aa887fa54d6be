"""Builds, checks and times jobs, through tilecast.torch."""

from typing import Any

import torch
from blocks import Buffers, Layout
from checks import as_bytes, require_close, require_match
from harness import Bench
from inductor import compile_job
from inputs import make_inputs
from jobs import RAGGED_MEMBERS, Job
from library import constant
from timing import Launch, count_sets, microseconds_per_launch

import tilecast.torch as tc
from tilecast import Format, _native
from tilecast.torch import _buffers, _parts, _work

TRANSPOSED_LAYOUTS = (Layout.COLUMN_MAJOR, Layout.PACKED_UE8M0)


class Call:
    """One set of buffers, and tilecast's call on them. It is launched once when it is made."""

    def __init__(self, job: Job, inputs: Buffers) -> None:
        self._job = job
        layout: Any = job.layout.name.lower().replace("_", "-")
        self._format = Format(job.format, scale_layout=layout, **job.format_options)
        self.inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        self._prepare()
        self.launch()

    def _prepare(self) -> None:
        pass

    def launch(self) -> None:
        raise NotImplementedError

    def outputs(self) -> Buffers:
        """As the formulas hold them."""
        raise NotImplementedError

    def poison(self) -> None:
        outputs = self.outputs()
        for name in self._job.writes:
            as_bytes(outputs[name]).fill_(0 if name in self._job.accumulates else 0xFF)


class Quantize(Call):
    def _prepare(self) -> None:
        job, values = self._job, self.inputs["values"]
        self._result: tc.QuantizedTensor | None = None
        self._options: dict[str, Any] = {**job.fusions, **self.inputs}
        del self._options["values"]
        self._written: Buffers = {}
        if "columnwise_amax" in self._options:
            both = self._options["amax"], self._options.pop("columnwise_amax")
            self._options["amax"] = torch.cat(both)
        if "amax" in job.accumulates:
            self._written["amax"] = self._options["amax_output"] = values.new_zeros(1).float()
        if "residual_output" in job.writes:
            total = torch.empty_like(values)
            self._written["residual_output"] = self._options["residual_output"] = total

    def launch(self) -> None:
        values = self.inputs["values"]
        is_first = self._result is None
        self._result = tc.quantize(values, self._format, out=self._result, **self._options)
        if is_first and self._format.name == "nvfp4" and "amax" in self._options:
            # With the amax in its place already, later calls launch no copy of it.
            amax = self._options["amax"]
            self._result.amax = amax[:1]
            self._result.columnwise_amax = amax[1:] if self._format.hadamard else None

    def outputs(self) -> Buffers:
        outputs = dict(self._written)
        for name in set(self._job.writes) - set(outputs):
            part, scales = getattr(self._result, name), name.endswith("scale_inv")
            if scales and self._job.layout in TRANSPOSED_LAYOUTS:
                part = part.t()
            as_uint8 = part.itemsize == 1 and (scales or self._job.is_fp4)
            outputs[name] = part.view(torch.uint8) if as_uint8 else part
        return outputs


class QuantizeRagged(Quantize):
    """tilecast.torch has no grouped tensors, so this describes one to the package's binding."""

    def _prepare(self) -> None:
        values, counts = self.inputs["values"], self.inputs["first_dims"]
        self._written = {}
        self._result = result = tc.quantize(values, self._format)
        members = ((constant("tensor", "members"), RAGGED_MEMBERS),)
        dims = _buffers.buffer("first_dims", constant("slot", "first_dims"), counts)
        self._input = members, [*_buffers.plain("values", values)[1], dims]
        assert result.data is not None and result.scale_inv is not None
        attributes, slots = _parts.describe_operand(result.data, None, None, self._format._text)
        self._output = attributes + members, [*slots, dims]
        slot = constant("slot", "scale_inv")
        _, length = _native.plan_slot(self._output, slot)
        result.scale_inv = result.scale_inv.new_empty(length)
        self._output[1].append(_buffers.buffer("scale_inv", slot, result.scale_inv))

    def launch(self) -> None:
        _work.Work(self.inputs["values"]).call(_native.quantize, self._input, self._output, [])


class Dequantize(Call):
    def _prepare(self) -> None:
        data, scales = self.inputs["data"], self.inputs["scale_inv"]
        scales = scales.t() if self._job.layout in TRANSPOSED_LAYOUTS else scales
        amax = self.inputs.get("amax")
        self._source = tc.QuantizedTensor.from_parts(data, scales, self._format, amax=amax)

    def launch(self) -> None:
        # Holding the result makes each set write to other memory.
        self._values = self._source.dequantize()

    def outputs(self) -> Buffers:
        return {"values": self._values}


class ComputeAmax(Call):
    def launch(self) -> None:
        self._amaxes = tc.compute_amax(self.inputs["values"], self._format)

    def outputs(self) -> Buffers:
        return {"amax": self._amaxes[:1], "columnwise_amax": self._amaxes[1:]}


def make_call(job: Job, inputs: Buffers) -> Call:
    kinds = {"quantize": Quantize, "dequantize": Dequantize, "compute_amax": ComputeAmax}
    return (QuantizeRagged if job.ragged else kinds[job.operation])(job, inputs)


class Case:
    """A job at one shape, with random input and enough sets of buffers to rotate over."""

    def __init__(self, bench: Bench, job: Job, rows: int, width: int) -> None:
        self._device = bench.device
        self._job = job
        self._inputs = make_inputs(job, rows, width, bench.device)
        first = make_call(job, self._inputs)
        self._expected = job.formula(self._inputs)

        read_bytes = sum(self._inputs[name].nbytes for name in job.reads)
        written_bytes = sum(self._expected[name].nbytes for name in job.writes)
        self.moved_bytes = job.passes * read_bytes + written_bytes
        sets = count_sets(read_bytes + written_bytes, bench.device)
        self._calls = [first, *(make_call(job, self._inputs) for _ in range(sets - 1))]

    def check(self) -> None:
        """Raises unless tilecast's output matches eager PyTorch's."""
        self._calls[0].poison()
        self._calls[0].launch()
        self._require_expected(self._calls[0])

    def time(self) -> float:
        """tilecast's microseconds. What the timed launches wrote is checked too."""
        calls = self._calls
        calls[-1].poison()
        time = self._time(lambda index: calls[index].launch())
        self._require_expected(calls[-1])
        return time

    def time_compiled(self) -> float:
        """torch.compile's microseconds, after a check of its output."""
        compiled = compile_job(self._job)
        inputs = [call.inputs for call in self._calls]
        require_close(self._job, self._inputs, compiled(inputs[0]), self._expected)

        # Holding the results makes each launch write to other memory, with no copy.
        held: dict[int, Buffers] = {}

        def launch(index: int) -> None:
            held[index] = compiled(inputs[index])

        return self._time(launch)

    def _time(self, launch: Launch) -> float:
        # What earlier graphs allocated is not reused until it has been handed back.
        torch.cuda.empty_cache()
        return microseconds_per_launch(launch, len(self._calls), self._device)

    def _require_expected(self, call: Call) -> None:
        require_match(self._job, self._inputs, call.outputs(), self._expected)
