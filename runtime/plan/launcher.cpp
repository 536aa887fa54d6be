// The one way from steps to a device.
#include <bit>
#include <cstring>

#include "codegen/spec/rounding.h"
#include "runtime/plan/plan.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

using codegen::ceil_div;
using codegen::KernelSpec;
using Parameters = std::array<void*, codegen::max_parameters>;

/// From here on the kernels outlast their launches, and a graph would only keep them from
/// overlapping the work before and after.
constexpr std::int64_t unchained_elements = std::int64_t{1} << 24;

std::int64_t blocks_of(const Kernel& kernel, const KernelSpec& spec, const MemberRecord& member) {
  if (works_on_cells(spec)) return kernel.description.blocks(1, 1);
  return kernel.description.blocks(static_cast<std::int64_t>(member[codegen::rows_argument]),
                                   static_cast<std::int64_t>(member[codegen::width_argument]));
}

/// Visits the runs of up to `most` that `all` falls into, with the index of each one's first.
template <class T>
void for_each_share(std::span<const T> all, std::size_t most, const auto& visit) {
  for (std::size_t first = 0; first < all.size(); first += most) {
    visit(all.subspan(first, std::min(most, all.size() - first)), first);
  }
}

void check_grid(const Step& step, const Kernel& kernel) {
  std::int64_t most = step.members.empty() ? step.domain.blocks(kernel.description) : 0;
  for_each_share(step.members, codegen::max_list_members, [&](auto members, std::size_t) {
    std::int64_t blocks = 0;
    for (const MemberRecord& member : members) blocks += blocks_of(kernel, step.spec, member);
    most = std::max(most, blocks);
  });
  if (most > max_blocks) {
    fail(TILECAST_ERROR_UNSUPPORTED, "'{}' needs {} thread blocks, over the limit of {}",
         kernel.spec_text, most, max_blocks);
  }
}

/// Each of `words` holds a value in its low bytes.
void pick_parameters(const Kernel& kernel, std::span<std::uint64_t> words, Parameters& parameters) {
  std::size_t count = 0;
  for (const std::uint16_t index : kernel.description.parameters) {
    if (index >= words.size()) {
      fail(TILECAST_ERROR_INTERNAL, "'{}' takes argument {}, but the call has {}", kernel.spec_text,
           index, words.size());
    }
    parameters[count++] = &words[index];
  }
}

class Launcher {
 public:
  Launcher(Device& device, const Relocation& relocation, tilecast_stream stream)
      : device_(device), relocation_(relocation), stream_(stream) {}

  void launch(const Step& step, const KernelSpec& spec, const Kernel& kernel) const {
    Arguments arguments;
    move_arguments(step, arguments);
    if (step.is_gemm()) return launch_gemm(step, spec, kernel, arguments);
    if (!step.members.empty()) return launch_list(step, kernel, arguments);
    Parameters parameters;
    pick_parameters(kernel, arguments.words, parameters);
    enqueue(kernel, step.domain.blocks(kernel.description), parameters.data(),
            step.domain.member().rows);
  }

  /// Gives false if it has launched nothing.
  [[nodiscard]] bool launch_as_chain(std::span<const Step> steps, const Kernels& kernels) const {
    const auto is_short = [](const Step& step) {
      return !step.is_gemm() && step.spec.operation != codegen::Operation::route &&
             step.members.empty() && step.domain.elements() < unchained_elements;
    };
    if (steps.size() < 2 || steps.size() > max_chain_length ||
        !std::ranges::all_of(steps, is_short) || only_prepares() || log_enabled(LogLevel::debug)) {
      return false;
    }
    std::array<Arguments, max_chain_length> arguments;
    std::array<Parameters, max_chain_length> parameters;
    std::array<ChainLink, max_chain_length> links;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const Kernel& kernel = *kernels.loaded[i];
      const std::int64_t blocks = steps[i].domain.blocks(kernel.description);
      if (blocks == 0) return false;
      move_arguments(steps[i], arguments[i]);
      pick_parameters(kernel, arguments[i].words, parameters[i]);
      links[i] = {kernel.loaded.get(), static_cast<std::uint32_t>(blocks), parameters[i].data()};
    }
    return device_.launch_chain({links.data(), steps.size()}, stream_);
  }

 private:
  void move_arguments(const Step& step, Arguments& arguments) const {
    arguments = step.arguments;
    relocation_.apply(arguments);
    arguments.words[codegen::rows_argument] = step.domain.member().rows;
    arguments.words[codegen::width_argument] = step.domain.member().columns;
    arguments.words[codegen::members_argument] = step.domain.members;
  }

  /// `rows` is for the log.
  void enqueue(const Kernel& kernel, std::int64_t blocks, void** parameters,
               std::int64_t rows) const {
    if (blocks == 0) return;
    if (only_prepares()) return kernel.loaded->check(stream_);
    log(LogLevel::debug, "launch rows={} blocks={} threads={} stream={}: {}", rows, blocks,
        kernel.description.threads, stream_, kernel.spec_text);
    const TraceRange range(kernel.spec_text.c_str());
    kernel.loaded->launch(static_cast<std::uint32_t>(blocks), parameters, stream_);
  }

  void launch_list(const Step& step, const Kernel& kernel, const Arguments& shared) const {
    codegen::ListArguments words{};
    std::ranges::copy(shared.words, words.begin());
    Parameters parameters;
    pick_parameters(kernel, words, parameters);
    for_each_share(step.members, codegen::max_list_members, [&](auto members, std::size_t first) {
      std::int64_t blocks = 0;
      auto* table = &words[codegen::table_argument];
      for (MemberRecord record : members) {
        relocation_.apply(record);
        record[codegen::first_block_argument] = blocks;
        blocks += blocks_of(kernel, step.spec, record);
        if (works_on_cells(step.spec)) {
          record[codegen::rows_argument] = record[codegen::width_argument] = 1;
        }
        table = std::ranges::copy(record, table).out;
      }
      words[codegen::members_argument] = members.size();
      words[codegen::value_argument(operands::count)] = first;
      enqueue(kernel, blocks, parameters.data(), step.domain.whole.rows);
    });
  }

  void launch_gemm(const Step& step, const KernelSpec& spec, const Kernel& kernel,
                   const Arguments& arguments) const {
    // The batches' ends are most of the structure, and only a launch that uses them fills them in.
    codegen::GemmArguments p;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    static_cast<codegen::GemmSizes&>(p) = step.sizes;
    std::memcpy(p.operands.data(), &arguments.words[codegen::value_argument(0)], sizeof p.operands);
    const auto enqueue_gemm = [&] {
      const auto [blocks, maps] = plan_gemm_launch(spec, p, device_.info().planning_sm_count);
      for (std::size_t i = 0; i < maps.size(); ++i) {
        if (const auto& shape = maps[i]) device_.encode(*shape, p.maps[i]);
      }
      void* parameter = &p;
      enqueue(kernel, blocks, &parameter, p.rows);
    };
    if (spec.gemm.batches == codegen::Batches::one) {
      p.tile_size = spec.gemm.schedule.tokens;
      p.tiles = static_cast<std::uint32_t>(ceil_div(p.rows, p.tile_size));
    }
    if (spec.gemm.batches != codegen::Batches::host) return enqueue_gemm();
    for_each_share(step.batch_rows, codegen::max_host_batches, [&](auto share, std::size_t first) {
      std::uint32_t tile = p.first_tile;
      std::uint32_t end = tile * p.tile_size;
      p.first_batch = static_cast<std::uint32_t>(first);
      p.batches = 0;
      for (const std::int32_t rows : share) {
        if (rows != 0) end = tile * p.tile_size + rows;
        tile += static_cast<std::uint32_t>(ceil_div(rows, p.tile_size));
        p.batch_ends[p.batches++] = end;
      }
      p.tiles = tile - p.first_tile;
      if (p.tiles != 0) enqueue_gemm();
      p.first_tile = tile;
    });
  }

  Device& device_;
  const Relocation& relocation_;
  tilecast_stream stream_;
};

}  // namespace

void Relocation::apply(Arguments& arguments) const {
  if (moves.empty() && workspace.bytes == 0) return;
  for (auto left = arguments.addresses; left != 0; left &= left - 1) {
    std::uint64_t& word = arguments.words[codegen::value_argument(std::countr_zero(left))];
    word = (*this)(word);
  }
}

void Relocation::apply(MemberRecord& record) const {
  for (std::size_t operand = 0; operand < codegen::member_operands; ++operand) {
    record[codegen::value_argument(operand)] = (*this)(record[codegen::value_argument(operand)]);
  }
}

void launch(std::span<const Step> steps, const Kernels& kernels, Device& device,
            const Relocation& relocation, tilecast_stream stream) {
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (!steps[i].is_gemm()) check_grid(steps[i], *kernels.loaded[i]);
  }
  const Launcher launcher(device, relocation, stream);
  if (launcher.launch_as_chain(steps, kernels)) return;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    launcher.launch(steps[i], kernels.specs[i], *kernels.loaded[i]);
  }
}

}  // namespace tilecast::runtime
