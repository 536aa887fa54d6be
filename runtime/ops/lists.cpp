// Lists of separate tensors: each is checked as a plain call, and becomes a record in a table.
#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "runtime/ops/checks.h"
#include "runtime/ops/fusions.h"
#include "runtime/ops/jobs.h"
#include "runtime/ops/list_buffers.h"
#include "runtime/ops/operations.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;
using codegen::max_list_members;

/// What `member` has that no kernel for `first` could serve, or null.
const char* difference(const KernelSpec& first, const KernelSpec& member) {
  if (member.recipe != first.recipe) return "recipe";
  if (member.input != first.input) return "input dtype";
  if (member.output != first.output) return "output dtype";
  if (member.group != first.group) return "group size";
  if (member.scales != first.scales) return "scale layout";
  if (member.rowwise != first.rowwise) return "use of the data slot";
  if (member.columnwise != first.columnwise) return "use or transposition of columnwise_data";
  if (member.scale != first.scale) return "use of the scale slot";
  if (member.amax != first.amax) return "use of the amax slot";
  if (member.columnwise_amax != first.columnwise_amax) return "use of the columnwise_amax slot";
  return nullptr;
}

/// Members that share their kernels.
class Batch {
 public:
  [[nodiscard]] bool empty() const { return records_.empty(); }

  void add(const Job& job, std::size_t index) {
    if (empty()) {
      first_index_ = index;
      spec_ = job.spec;
      std::ranges::copy(job.call.arguments, arguments_.begin());
    }
    if (const char* what = difference(spec_, job.spec)) {
      refuse("its {} differs from that of member {}", what, first_index_);
    }
    elements_ += job.domain.elements();
    if (elements_ > codegen::max_elements) {
      fail(TILECAST_ERROR_UNSUPPORTED, "it brings the list over the limit of {} elements",
           codegen::max_elements);
    }
    if (job.spec.width != spec_.width) spec_.width = 0;
    spec_.align = std::min(spec_.align, job.spec.align);
    spec_.row_align = std::min(spec_.row_align, job.spec.row_align);
    spec_.wide = spec_.wide || job.spec.wide;

    Record& record = records_.emplace_back();
    std::copy_n(job.call.arguments.begin(), record.size(), record.begin());
    record[codegen::rows_argument] = job.domain.whole.rows;
    record[codegen::width_argument] = job.domain.whole.columns;
    for (const std::size_t size : {codegen::rows_argument, codegen::width_argument}) {
      arguments_[size] = std::max(arguments_[size], record[size]);
    }
  }

  /// Finds the kernels that `choose` adds for the members' common spec, and checks their grids.
  template <class Choose>
  void find(Device& device, Choose choose) {
    if (empty()) return;
    spec_.members = codegen::Members::list;
    spec_.size = job_size(elements_);
    choose(sequence_, spec_);
    kernels_ = sequence_.find(device);
    for_each_table([](const Kernel& kernel, std::int64_t blocks) { kernel.check_grid(blocks); });
  }

  void launch(tilecast_stream stream) {
    for_each_table([&](const Kernel& kernel, std::int64_t blocks) {
      kernel.launch(blocks, arguments_, stream);
    });
  }

 private:
  using Record = std::array<std::uint64_t, codegen::record_words>;

  template <class Use>
  void for_each_table(Use use) {
    for (std::size_t first = 0; first < records_.size(); first += max_list_members) {
      for (std::size_t step = 0; step < kernels_.size(); ++step) {
        use(*kernels_[step],
            fill_table(*kernels_[step], works_on_cells(sequence_.spec(step)), first));
      }
    }
  }

  /// Returns the grid.
  std::int64_t fill_table(const Kernel& kernel, bool on_cells, std::size_t first) {
    const std::size_t count = std::min(max_list_members, records_.size() - first);
    std::int64_t blocks = 0;
    for (std::size_t member = 0; member < count; ++member) {
      Record record = records_[first + member];
      if (on_cells) record[codegen::rows_argument] = record[codegen::width_argument] = 1;
      record[codegen::first_block_argument] = blocks;
      blocks +=
          kernel.description.blocks(static_cast<std::int64_t>(record[codegen::rows_argument]),
                                    static_cast<std::int64_t>(record[codegen::width_argument]));
      std::ranges::copy(record, &arguments_[codegen::table_argument + member * record.size()]);
    }
    arguments_[codegen::members_argument] = count;
    arguments_[codegen::value_argument(static_cast<std::size_t>(codegen::Operand::count))] = first;
    return blocks;
  }

  KernelSpec spec_;
  std::size_t first_index_ = 0;
  std::int64_t elements_ = 0;
  boost::container::small_vector<Record, max_list_members> records_;
  Sequence sequence_;
  Sequence::Kernels kernels_;
  codegen::ListArguments arguments_{};
};

void require_large_parameters(const DeviceInfo& info) {
  constexpr int first_driver = 12010;
  if (!info.target.is_emulator() && info.driver_version < first_driver) {
    fail(TILECAST_ERROR_UNSUPPORTED, "lists need an NVIDIA driver for CUDA 12.1 or newer");
  }
}

/// `prepare` fills in the job of one member, and `choose` adds the kernels for a spec.
template <class Prepare, class Choose>
void run_list(const TensorLists& lists, Prepare prepare, Choose choose, tilecast_stream stream) {
  if (lists.count == 0) return;
  required(lists.inputs, "inputs");
  required(lists.outputs, "outputs");
  Batch with_elements;
  Batch only_cleared;
  ListBuffers buffers;
  Device* device = nullptr;
  for (std::size_t index = 0; index < lists.count; ++index) {
    try {
      const NamedTensor input(lists.inputs[index], "input");
      const NamedTensor output(lists.outputs[index], "output");
      check_not_grouped(input);
      check_not_grouped(output);
      Job job;
      prepare(job, input, output);
      if (job.empty() && !clears_only(job)) continue;
      Device& own = job.call.device();
      if (device != nullptr && device != &own) {
        refuse("it is on {}, but those before it are on {}", device_text(own.info().id),
               device_text(device->info().id));
      }
      device = &own;
      (job.empty() ? only_cleared : with_elements).add(job, index);
      buffers.add(job.call, index);
    } catch (const Error& error) {
      fail(error.status, "list member {}: {}", index, error.what());
    }
  }
  if (device == nullptr) return;
  buffers.check_apart();
  require_large_parameters(device->info());
  with_elements.find(*device, choose);
  only_cleared.find(*device, [](Sequence& sequence, const KernelSpec& spec) {
    sequence.add(clear_kernel(spec));
  });
  only_cleared.launch(stream);
  with_elements.launch(stream);
}

}  // namespace

void quantize_list(const TensorLists& lists, const Config& config, tilecast_stream stream) {
  check_no_prologue(config, "lists");
  const auto prepare = [&](Job& job, NamedTensor input, NamedTensor output) {
    prepare_quantize(job, input, output, config);
  };
  const auto choose = [](Sequence& sequence, const KernelSpec& spec) {
    add_quantize_kernels(sequence, spec);
  };
  run_list(lists, prepare, choose, stream);
}

void dequantize_list(const TensorLists& lists, tilecast_stream stream) {
  const auto choose = [](Sequence& sequence, const KernelSpec& spec) { sequence.add(spec); };
  run_list(lists, prepare_dequantize, choose, stream);
}

void compute_amax_list(const TensorLists& lists, const Config& config, tilecast_stream stream) {
  check_no_prologue(config, "lists");
  const auto prepare = [&](Job& job, NamedTensor input, NamedTensor output) {
    prepare_amax(job, input, output, config);
  };
  run_list(lists, prepare, add_amax_kernels, stream);
}

}  // namespace tilecast::runtime
