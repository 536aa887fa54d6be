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
  if (member.integer_scales != first.integer_scales) return "scale dtype";
  if (member.rowwise != first.rowwise) return "use of the data slot";
  if (member.columnwise != first.columnwise) return "use or transposition of columnwise_data";
  if (member.scale != first.scale) return "use of the scale slot";
  if (member.amax != first.amax) return "use of the amax slot";
  if (member.columnwise_amax != first.columnwise_amax) return "use of the columnwise_amax slot";
  return nullptr;
}

using AddKernels = void (*)(Plan&, const Job&, const KernelSpec&);

/// Members that share their kernels.
class Batch {
 public:
  void add(const Job& job, std::size_t index) {
    KernelSpec& spec = common_.spec;
    if (records_.empty()) {
      first_index_ = index;
      spec = job.spec;
      common_.call.arguments = job.call.arguments;
    }
    if (const char* what = difference(spec, job.spec)) {
      refuse("its {} differs from that of member {}", what, first_index_);
    }
    elements_ += job.domain.elements();
    if (elements_ > codegen::max_elements) {
      fail(TILECAST_ERROR_UNSUPPORTED, "it brings the list over the limit of {} elements",
           codegen::max_elements);
    }
    if (job.spec.width != spec.width) spec.width = 0;
    spec.align = std::min(spec.align, job.spec.align);
    spec.row_align = std::min(spec.row_align, job.spec.row_align);
    spec.wide = spec.wide || job.spec.wide;

    const auto [rows, width] = job.domain.whole;
    MemberRecord& record = records_.emplace_back();
    std::copy_n(job.call.arguments.words.begin(), record.size(), record.begin());
    record[codegen::rows_argument] = rows;
    record[codegen::width_argument] = width;
    tile::Extents& largest = common_.domain.whole;
    largest = {std::max(largest.rows, rows), std::max(largest.columns, width)};
  }

  void add_steps(Plan& plan, AddKernels add_kernels, std::span<const Buffer> buffers) {
    if (records_.empty()) return;
    common_.spec.members = codegen::Members::list;
    common_.spec.size = job_size(elements_);
    const std::size_t first = plan.steps.size();
    add_kernels(plan, common_, common_.spec);
    for (std::size_t i = first; i < plan.steps.size(); ++i) {
      plan.steps[i].members = {records_.data(), records_.size()};
      plan.steps[i].buffers = buffers;
    }
  }

 private:
  Job common_;
  std::size_t first_index_ = 0;
  std::int64_t elements_ = 0;
  boost::container::small_vector<MemberRecord, max_list_members> records_;
};

void require_large_parameters(const DeviceInfo& info) {
  constexpr int first_driver = 12010;
  if (!info.target.is_emulator() && info.driver_version < first_driver) {
    fail(TILECAST_ERROR_UNSUPPORTED, "lists need an NVIDIA driver for CUDA 12.1 or newer");
  }
}

/// `prepare` fills in the job of one member, with the config if the operation has one.
void run_list(const TensorLists& lists, const auto& prepare, AddKernels add_kernels,
              tilecast_stream stream, const auto&... config) {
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
      prepare(job, input, output, config...);
      if (job.empty() && !clears_only(job)) continue;
      Device& own = job.call.device(stream);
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
  Plan plan;
  const AddKernels clear = [](Plan& to, const Job& job, const KernelSpec& spec) {
    add_step(to, job, clear_kernel(spec));
  };
  only_cleared.add_steps(plan, clear, buffers.all());
  with_elements.add_steps(plan, add_kernels, buffers.all());
  run(plan, *device, stream);
}

}  // namespace

void quantize_list(const TensorLists& lists, const Config& config, tilecast_stream stream) {
  check_no_prologue(config, "lists");
  run_list(lists, prepare_quantize, add_quantize_kernels, stream, config);
}

void dequantize_list(const TensorLists& lists, tilecast_stream stream) {
  const AddKernels add = [](Plan& plan, const Job& job, const KernelSpec&) { add_step(plan, job); };
  run_list(lists, prepare_dequantize, add, stream);
}

void compute_amax_list(const TensorLists& lists, const Config& config, tilecast_stream stream) {
  check_no_prologue(config, "lists");
  run_list(lists, prepare_amax, add_amax_kernels, stream, config);
}

}  // namespace tilecast::runtime
