"""tilecast's side of a problem."""

import copy
import ctypes

import torch
from blocks import store_scales
from gemm_cases import Scaling
from gemm_operands import FP8, MicroOperand, Operand
from gemm_problem import GPT_OSS_ALPHA, GPT_OSS_BETA, GPT_OSS_LIMIT, Problem
from harness import Bench
from library import (
    GATE_HALVES_UP_FIRST,
    GATE_INTERLEAVED_GATE_FIRST,
    Attribute,
    Config,
    Layout,
    Option,
    Recipe,
    Tensor,
)

DEFAULT_SCHEDULE = -1
# Of the activations and of the weights.
RECIPES = {
    Scaling.BF16: (Recipe.PER_TENSOR, Recipe.PER_TENSOR),
    Scaling.TENSOR: (Recipe.PER_TENSOR, Recipe.PER_TENSOR),
    Scaling.ROW: (Recipe.PER_ROW, Recipe.PER_ROW),
    Scaling.DEEPSEEK: (Recipe.PER_GROUP, Recipe.BLOCK_128X128),
    Scaling.MXFP8: (Recipe.MXFP8, Recipe.MXFP8),
    Scaling.MXFP4: (Recipe.MXFP4, Recipe.MXFP4),
    Scaling.NVFP4: (Recipe.NVFP4, Recipe.NVFP4),
}


def schedule_fields(spec: str) -> str:
    """The part of a kernel's spec that its schedule decides."""
    return spec[spec.index("loop=") : spec.index(" target=")]


class Matrix:
    """A handle and its memory. Groups' scales are column-major; `layout` is for MX and NVFP4."""

    def __init__(
        self,
        bench: Bench,
        recipe: Recipe,
        data: torch.Tensor,
        layout: Layout = Layout.SWIZZLED_128X4,
    ) -> None:
        self._layout = layout
        self._amax: torch.Tensor | None = None
        self.handle = Tensor(bench.library, bench.device, recipe)
        self.handle.set_slot("data", data)
        self.data = data
        self.scales = None
        if recipe is Recipe.PER_GROUP:
            self.handle.set_attribute(Attribute.SCALE_LAYOUT, Layout.COLUMN_MAJOR)
            self.scales = self.handle.allocate_scales("scale_inv").T[: len(data)]
        elif recipe in (Recipe.MXFP8, Recipe.MXFP4, Recipe.NVFP4):
            self.handle.set_attribute(Attribute.SCALE_LAYOUT, layout)
            self.scales = self.handle.allocate_scales("scale_inv")
        elif data.dtype == FP8:
            self.scales = self.handle.allocate_scales("scale_inv")

    def load_scales(self, operand: Operand) -> "Matrix":
        if self.scales is None or operand.scales is None:
            return self
        scales = operand.scales
        if isinstance(operand, MicroOperand):
            scales = store_scales(scales[:, None, :, None], self._layout)
            self._amax = operand.amax
            if self._amax is not None:
                self.handle.set_slot("amax", self._amax)
        self.scales.copy_(scales.reshape(self.scales.shape))
        return self


class Product:
    """The default schedule's call on `sets` sets of buffers, by default as many as timing needs."""

    def __init__(
        self, bench: Bench, problem: Problem, sets: int = 0, dtype: torch.dtype = torch.bfloat16
    ) -> None:
        self._bench = bench
        self.problem = problem
        self.sets = sets or problem.count_sets()
        case, routing = problem.case, problem.routing
        self._tables = routing.tables()
        self._options = self._tables | self._gpt_oss_options()
        self._config = self._configure(DEFAULT_SCHEDULE)

        activations = problem.activations
        if case.experts and not case.fused:
            activations = activations.spread(routing.padded_row, routing.capacity)
        weights = problem.weights.data
        if case.experts:
            weights = weights.view(case.experts, case.n, -1)
        recipes = RECIPES[problem.activation_scaling][0], RECIPES[problem.scaling][1]
        layout = Layout.ROW_MAJOR if case.linear_scales else Layout.SWIZZLED_128X4

        def output() -> Matrix:
            recipe = Recipe.PER_GROUP if case.requantizes else Recipe.PER_TENSOR
            shape = (routing.capacity, case.width)
            data = torch.empty(shape, dtype=FP8 if case.requantizes else dtype, device=bench.device)
            return Matrix(bench, recipe, data)

        def buffers(rows: torch.Tensor, matrices: torch.Tensor) -> tuple[Matrix, Matrix, Matrix]:
            return (
                Matrix(bench, recipes[0], rows, layout).load_scales(activations),
                Matrix(bench, recipes[1], matrices, layout).load_scales(problem.weights),
                output(),
            )

        self._buffers = [buffers(activations.data, weights)]
        for _ in range(self.sets - 1):
            self._buffers.append(buffers(activations.data.clone(), weights.clone()))
        self._handles = [[matrix.handle for matrix in each] for each in self._buffers]
        for index in range(self.sets):
            self._poison(index)
        self._supply_workspace()

    def with_schedule(self, schedule: int) -> "Product":
        """Shares the buffers."""
        product = copy.copy(self)
        product._config = self._configure(schedule)
        return product

    def schedules(self) -> list[int]:
        library, count = self._bench.library, ctypes.c_size_t()
        arguments = (*self._handles[0], None, self._config)
        library.call("gemm_schedules", *arguments, None, 0, ctypes.byref(count))
        numbers = (ctypes.c_int64 * count.value)()
        library.call("gemm_schedules", *arguments, numbers, len(numbers), ctypes.byref(count))
        return list(numbers)

    def spec(self) -> str:
        return self._bench.library.call_for_text("gemm_spec", *self._handles[0], None, self._config)

    def launch(self, index: int, stream: int | None = None) -> None:
        library, stream = self._bench.library, stream or self._bench.stream_handle
        if self._tables:
            library.call("batched_gemm", *self._handles[index], None, self._config, stream)
        else:
            library.call("gemm", *self._handles[index], self._config, stream)

    def check(self, index: int) -> float:
        """Also poisons the output, so that the next check sees only what is written after this."""
        output, real_rows = self._buffers[index][2], self.problem.routing.padded_row
        try:
            # The sample may miss a tile that was left out, but this cannot.
            sums = (output.data.float() if output.data.dtype == FP8 else output.data).sum(dim=1)
            unwritten = sums[real_rows].isnan().cpu().nonzero().flatten()
            if len(unwritten):
                raise ValueError(
                    f"{len(unwritten)} of {len(real_rows)} rows hold NaN or were not written; "
                    f"the first is padded row {int(real_rows[int(unwritten[0])])}"
                )
            rows = real_rows[self.problem.sampled_rows]
            return self.problem.check(Operand(output.data, output.scales).dequantize(rows))
        finally:
            self._poison(index)

    def _poison(self, index: int) -> None:
        output = self._buffers[index][2]
        output.data.view(torch.uint8).fill_(0xFF)
        if output.scales is not None:
            output.scales.fill_(torch.nan)

    def _gpt_oss_options(self) -> dict[str, torch.Tensor]:
        if self.problem.bias is None:
            return {}
        numbers = {"alpha": GPT_OSS_ALPHA, "beta": GPT_OSS_BETA, "limit": GPT_OSS_LIMIT}
        return {"bias": self.problem.bias} | {
            f"swiglu_{name}": torch.full((1,), number, device=self._bench.device)
            for name, number in numbers.items()
        }

    def _supply_workspace(self) -> None:
        """As a server would, so that graphs hold no allocation."""
        size = ctypes.c_size_t()
        arguments = (*self._handles[0], None, self._config, ctypes.byref(size))
        self._bench.library.call("gemm_workspace_size", *arguments)
        if size.value:
            memory = torch.empty(size.value, dtype=FP8, device=self._bench.device)
            self._options["workspace"] = memory
            self._config.set_tensor("workspace", memory)

    def _configure(self, schedule: int) -> Config:
        case = self.problem.case
        options = {Option.GEMM_SCHEDULE: schedule}
        if case.experts:
            options[Option.TILE_SIZE] = case.tile_size
        if case.fused:
            order = GATE_HALVES_UP_FIRST if case.requantizes else GATE_INTERLEAVED_GATE_FIRST
            options |= {Option.SWIGLU: 1, Option.GATE_LAYOUT: order}
        config = Config(self._bench.library, options)
        for name, memory in self._options.items():
            config.set_tensor(name, memory)
        return config
