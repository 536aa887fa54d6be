// A call's kernels, bindings and workspace. Every operation makes one, and only plans launch.
#pragma once

#include <boost/container/static_vector.hpp>
#include <optional>

#include "codegen/spec/layer_spec.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/plan/step.h"
#include "runtime/tensor/config.h"
#include "tilecast/prepare.h"

namespace tilecast::runtime {

/// Those of an MoE layer: top-k, two for routing, four for each GEMM, and combine.
inline constexpr std::size_t max_steps = 12;

/// Rounds a part's size up, so that the next one is aligned too.
std::size_t padded_part(std::size_t bytes);
/// What a caller must supply, at any address, for padded parts of `bytes` in all.
std::size_t workspace_bytes(std::size_t bytes);

/// Allocates nothing. Its steps point into the calls that bound them.
struct Plan {
  /// Adds a step with the arguments that `call` has by now.
  Step& add(const codegen::KernelSpec& spec, const Domain& domain, const Call& call);
  /// Has `rows` rows of `bytes` zeroed, before any kernel runs.
  void add_fill(Place place, std::int64_t rows, std::int64_t bytes, const Call& call);
  /// Checks the config's workspace, if it has one and `bytes` is not 0, and adds it to `call`.
  void need_workspace(std::size_t bytes, const Config& config, Call& call);

  boost::container::static_vector<Step, max_steps> steps;
  /// GEMMs that do all the work of `steps`. They run instead where the rows are few, the device has
  /// their loop, and their kernels can be had.
  boost::container::static_vector<Step, 2> fused;
  boost::container::static_vector<Step, max_steps> fills;
  std::size_t workspace_size = 0;
  /// The caller's. Without one, memory is borrowed from the device for each run.
  std::optional<Buffer> workspace;
  /// If set, manifests may list the steps as this one line.
  std::optional<codegen::LayerSpec> layer;
  /// Keeps a user's program alive.
  std::shared_ptr<const void> program;
};

/// What each step runs as.
struct Kernels {
  boost::container::static_vector<codegen::KernelSpec, max_steps> specs;
  boost::container::static_vector<const Kernel*, max_steps> loaded;
  bool fused = false;  ///< They are for a plan's fused steps.
};

/// Gives each step its target and its tuned or default schedule, and finds the kernels, building
/// those that are missing side by side. `plan` is for the advice on a miss, and may be null.
Kernels find_kernels(std::span<const Step> steps, Device& device, const Plan* plan);

/// Finds all the kernels, unless they are `known`, and only then launches them. So a failed compile
/// leaves the output untouched.
void run(const Plan& plan, Device& device, tilecast_stream stream, std::span<const Move> moves = {},
         const Kernels* known = nullptr);

/// Launches the steps back to back, or none if a grid is too large. Allocates nothing.
void launch(std::span<const Step> steps, const Kernels& kernels, Device& device,
            const Relocation& relocation, tilecast_stream stream);

inline constinit thread_local tilecast_thread_mode thread_mode = TILECAST_MODE_RUN;

/// Whether this thread's operations stop once their kernels are loaded.
inline bool only_prepares() { return thread_mode == TILECAST_MODE_PREPARE; }

}  // namespace tilecast::runtime
