#include "codegen/skeletons/gemm/epilogue_call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>

#include "codegen/skeletons/gemm/arguments.h"

namespace tilecast::codegen {
namespace {

/// The helpers that this names are in templates/gemm/output.j2.
std::string value_of(const EpilogueParameter& parameter, std::size_t argument) {
  const std::size_t operand = (argument - value_argument(0)) / 2;
  const bool is_pitch = argument == pitch_argument(operand);
  const std::string place = "p." + gemm_operand_name(operand);
  switch (parameter.role) {
    case EpilogueRole::whole:
      break;
    case EpilogueRole::up_channels:
    case EpilogueRole::gate_channels:
      if (is_pitch) return place + ".pitch * row_step";
      return fmt::format("channels_of(p, work, {}, p.{}_row)", place,
                         parameter.role == EpilogueRole::up_channels ? "up" : "gate");
    case EpilogueRole::expert_number:
      return fmt::format("number_of(work, {}, from_bits({:#x}))", place,
                         std::bit_cast<std::uint32_t>(parameter.absent));
    case EpilogueRole::expert_row:
      if (is_pitch) break;
      return fmt::format("{0}.address + work.expert * {0}.pitch", place);
    case EpilogueRole::output_scales:
      if (is_pitch) return "output_scales_pitch(p)";
  }
  if (parameter.type == "float") return fmt::format("from_bits({}.address)", place);
  return place + (is_pitch ? ".pitch" : ".address");
}

}  // namespace

std::string epilogue_call(const Epilogue& epilogue) {
  std::string fields;
  std::string reads;
  std::vector<std::string> passed;
  for (const EpilogueParameter& parameter : epilogue.parameters) {
    passed.push_back((parameter.argument ? "operands." : "step.") + parameter.name);
    if (!parameter.argument) continue;
    fields += fmt::format("  {} {};\n", parameter.type, parameter.name);
    reads +=
        fmt::format("    {} = {};\n", parameter.name, value_of(parameter, *parameter.argument));
  }
  return fmt::format(R"(struct EpilogueOperands {{
{}  __device__ __forceinline__ EpilogueOperands(const GemmArguments& p, const Work& work) {{
{}  }}
}};

static __device__ __forceinline__ void run_epilogue(const EpilogueOperands& operands, const EpilogueStep& step) {{
  epilogue({});
}}
)",
                     fields, reads, fmt::join(passed, ", "));
}

}  // namespace tilecast::codegen
