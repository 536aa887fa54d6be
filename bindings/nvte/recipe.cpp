// The steps of current and delayed scaling, and the factor of an NVFP4 product.
#include <optional>

#include "bindings/nvte/grouped_tensor.h"
#include "bindings/nvte/list.h"
#include "bindings/nvte/offsets.h"
#include "bindings/nvte/program.h"
#include "bindings/nvte/settings.h"
#include "tilecast/state.h"

using namespace tilecast::nvte;

namespace {

Matrix required_number(NamedSlot slot) {
  const Matrix number = slot.vector(kNVTEFloat32, 1);
  if (number.data == nullptr) refuse("{} is null", slot.name());
  return number;
}

void compute_amax(Argument input, Argument output, NVTETensor noop, cudaStream_t stream) {
  const Staged source = input.stage();
  const Staged target = output.stage(Role::amax, {}, [&] {
    const bool columnwise =
        output[kNVTEAmax].pointer() == nullptr && output[kNVTEColumnwiseAmax].pointer() != nullptr;
    Description described;
    described[TILECAST_SLOT_AMAX] =
        required_number(output[columnwise ? kNVTEColumnwiseAmax : kNVTEAmax]);
    return described;
  });
  const CallOptions options(noop);
  check(tilecast_compute_amax(source.handle(), target.handle(), target.config(options), stream));
}

Description describe_scaling(Argument tensor) {
  if (tensor->mode != NVTE_DELAYED_TENSOR_SCALING) {
    refuse("output has scaling mode {}, but only per-tensor scaling has a scale",
           int{tensor->mode});
  }
  const NamedSlot data = tensor[tensor->leading()];
  data.check_dtype({kNVTEFloat8E4M3, kNVTEFloat8E5M2});
  Description described;
  described[TILECAST_SLOT_DATA] = {nullptr, native(data.dtype()), {0, 0}};
  described[TILECAST_SLOT_AMAX] = required_number(tensor[kNVTEAmax]);
  described[TILECAST_SLOT_SCALE] = required_number(tensor[kNVTEScale]);
  return described;
}

Matrix required_numbers(Group group, NVTEGroupedTensorParam param) {
  const Matrix numbers = group.numbers(param);
  if (!numbers.present()) refuse("{} is null", group[param].name());
  return numbers;
}

void compute_member_scales(Group output, const Settings& settings, cudaStream_t stream) {
  if (output->mode != NVTE_DELAYED_TENSOR_SCALING) {
    refuse("output has scaling mode {}, but only per-tensor scaling has a scale",
           int{output->mode});
  }
  const NamedSlot data =
      output[output[kNVTEGroupedRowwiseData].has_data() ? kNVTEGroupedRowwiseData
                                                        : kNVTEGroupedColumnwiseData];
  data.check_dtype({kNVTEFloat8E4M3, kNVTEFloat8E5M2});
  Description described = Description::of({nullptr, native(data.dtype()), {0, 0}});
  described[TILECAST_SLOT_AMAX] = required_numbers(output, kNVTEGroupedAmax);
  const Matrix scales = described[TILECAST_SLOT_SCALE] =
      required_numbers(output, kNVTEGroupedScale);
  std::vector<Matrix> inverses;
  for (const auto param : {kNVTEGroupedRowwiseScaleInv, kNVTEGroupedColumnwiseScaleInv}) {
    const Matrix inverse = output.numbers(param);
    if (inverse.present() && (inverses.empty() || inverses[0] != inverse))
      inverses.push_back(inverse);
  }
  const CallOptions options(settings);
  const Matrix noop = noop_flag(settings.noop);
  Native target(described, {.count = output.count()});
  all_or_none(1 + inverses.size(), [&](size_t step) {
    if (step == 0)
      return check(tilecast_compute_scale(target.handle(), target.configure(options), stream));
    Program(programs::invert_scales, {lines("if_noop", noop.present())})
        .run(scales.size, {scales, noop, inverses[step - 1]}, {}, stream);
  });
}

Options update_options(const char* algorithm, float margin) {
  const std::string_view name = &required(algorithm, "algorithm");
  if (name != "max" && name != "most_recent") {
    refuse("algorithm is \"{:.64}\", but must be \"max\" or \"most_recent\"", name);
  }
  Options options;
  options.set_int(TILECAST_CONFIG_MOST_RECENT_AMAX, name == "most_recent");
  options.set_float(TILECAST_CONFIG_MARGIN, margin);
  return options;
}

/// A history and its scales. A history of rank 1 is that of one scale.
struct ScalingState {
  ScalingState(Argument history_tensor, Argument scale_tensor) {
    const NamedSlot slot = history_tensor.data();
    slot.check_dtype({kNVTEFloat32});
    const std::int64_t count = scale_tensor.data().size().elements();
    matrix = slot.shape().ndim == 1 && count == 1 ? slot.reshaped(slot.size().transposed())
                                                  : slot.matrix();
    history = history_tensor.stage(Role::data, matrix);
    scales =
        scale_tensor.stage(Role::data, scale_tensor.data().vector(kNVTEFloat32, matrix.size.width));
  }

  Matrix matrix;
  Staged history;
  Staged scales;
};

}  // namespace

void nvte_compute_amax(NVTETensor input, NVTETensor output, cudaStream_t stream) {
  guard(__func__, [&] { compute_amax({input, "input"}, {output, "output"}, nullptr, stream); });
}

void nvte_compute_amax_with_config(NVTETensor input, NVTETensor output,
                                   NVTEQuantizationConfig config, cudaStream_t stream) {
  guard(__func__, [&] {
    compute_amax({input, "input"}, {output, "output"}, settings_of(config).noop, stream);
  });
}

void nvte_compute_scale_from_amax(NVTETensor output, NVTEQuantizationConfig config,
                                  cudaStream_t stream) {
  guard(__func__, [&] {
    const Argument tensor(output, "output");
    if (config == nullptr) refuse("config is null, but must be a quantization config");
    const Staged target = tensor.stage(Role::scale, {}, [&] { return describe_scaling(tensor); });
    const CallOptions options(settings_of(config));
    check(tilecast_compute_scale(target.handle(), target.config(options), stream));
  });
}

void nvte_group_compute_amax_with_config(NVTEGroupedTensor input, NVTEGroupedTensor output,
                                         NVTEQuantizationConfig config, cudaStream_t stream) {
  guard(__func__, [&] {
    const Group from(input, "input");
    const Group to(output, "output");
    const Members members = members_of({to, from});
    Description described;
    described[TILECAST_SLOT_AMAX] = required_numbers(to, kNVTEGroupedAmax);
    const Native source(Description::of(from.values(to.capacity())), members);
    Native target(described, members);
    const CallOptions options(settings_of(config).noop);
    check(
        tilecast_compute_amax(source.handle(), target.handle(), target.configure(options), stream));
    check_on_device(members, stream);
  });
}

void nvte_group_compute_scale_from_amax(NVTEGroupedTensor output, NVTEQuantizationConfig config,
                                        cudaStream_t stream) {
  guard(__func__, [&] { compute_member_scales({output, "output"}, settings_of(config), stream); });
}

void nvte_delayed_scaling_recipe_amax_and_scale_update(NVTETensor history, NVTETensor scale,
                                                       NVTETensor new_history, NVTETensor new_scale,
                                                       const char* algorithm, NVTEDType fp8_dtype,
                                                       float margin, cudaStream_t stream) {
  guard(__func__, [&] {
    const ScalingState old({history, "history"}, {scale, "scale"});
    // The same handle twice would cost a new native tensor in each call.
    std::optional<ScalingState> other;
    if (new_history != history || new_scale != scale) {
      other.emplace(Argument(new_history, "new_history"), Argument(new_scale, "new_scale"));
    }
    const ScalingState& updated = other ? *other : old;
    check(tilecast_update_scales(old.history.handle(), old.scales.handle(), nullptr,
                                 updated.history.handle(), updated.scales.handle(),
                                 native(fp8_dtype),
                                 old.history.config(update_options(algorithm, margin)), stream));
  });
}

// NOLINTBEGIN(performance-unnecessary-value-param): the ABI passes them by value.
void nvte_delayed_scaling_recipe_amax_and_scale_update_after_reduction(
    NVTETensor buffer, std::vector<NVTETensor> histories, std::vector<NVTETensor> scales,
    const char* algorithm, NVTEDType fp8_dtype, float margin, cudaStream_t stream) {
  // NOLINTEND(performance-unnecessary-value-param)
  guard(__func__, [&] {
    if (histories.size() != scales.size()) {
      refuse("there are {} histories, but {} scales", histories.size(), scales.size());
    }
    const Options options = update_options(algorithm, margin);
    const NamedSlot reduced = Argument(buffer, "buffer").data();
    if (reduced.pointer() != nullptr) reduced.check_dtype({kNVTEFloat32});
    std::vector<std::pair<ScalingState, Staged>> steps;
    steps.reserve(histories.size());
    std::int64_t taken = 0;
    for_each_member(histories.size(), [&](size_t i) {
      const Argument history(histories[i], "history");
      ScalingState state(history, {scales[i], "scale"});
      const Extents row{1, state.matrix.size.width};
      // With no buffer, each history's own newest amaxes stand in for it.
      Matrix newest = state.matrix.at(0, row);
      if (reduced.pointer() != nullptr) {
        newest = reduced.matrix().at(taken, row);
        taken += row.width;
        if (taken > reduced.size().elements()) {
          refuse("buffer has {} amaxes, but the histories up to here need {}",
                 reduced.size().elements(), taken);
        }
      }
      steps.emplace_back(std::move(state), history.stage(Role::source, newest));
    });
    launch_each_member(steps.size(), [&](size_t i) {
      const auto& [state, newest] = steps[i];
      check(tilecast_update_scales(state.history.handle(), state.scales.handle(), newest.handle(),
                                   nullptr, nullptr, native(fp8_dtype),
                                   state.history.config(options), stream));
    });
  });
}

void nvte_nvfp4_compute_per_tensor_scale(NVTETensor a, bool rowwise_a, NVTETensor b, bool rowwise_b,
                                         float alpha, NVTETensor output, cudaStream_t stream) {
  guard(__func__, [&] {
    // An amax stands for 6 times the largest scale. With none, the factor is 1.
    double range = 1;
    const auto amax_of = [&](Argument operand, bool rowwise) {
      const Matrix amax = operand[rowwise ? kNVTEAmax : kNVTEColumnwiseAmax].optional_number();
      if (operand->row_scaled)
        refuse("{} has an amax for each row, and so no one factor", operand.name());
      if (amax.present())
        range *= 6.0 * (operand->largest_scale() == 0 ? 448 : operand->largest_scale());
      return amax;
    };
    const Matrix first = amax_of({a, "a"}, rowwise_a);
    const Matrix second = amax_of({b, "b"}, rowwise_b);
    Program(programs::nvfp4_factor,
            {lines("if_a", first.present()), lines("if_b", second.present())})
        .run({1, 1}, {first, second, required_number(Argument(output, "output").data())},
             {alpha, 1 / range}, stream);
  });
}
