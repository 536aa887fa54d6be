// Decides, before any work, what becomes of each tensor and where it goes in the output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/cli/checkpoint/safetensors.h"
#include "tools/cli/commands.h"
#include "tools/cli/host_matrix.h"

namespace tilecast::cli {

struct Step {
  StoredTensor source;
  StoredTensor output;
  /// Set if the tensor is quantized, and then `scales` counts too.
  std::optional<MatrixShape> matrix;
  StoredTensor scales;
  std::optional<StoredTensor> amax;
  std::string_view why_copied;
  /// NVFP4's factor for the whole tensor, which a model stores in place of the amax.
  std::optional<StoredTensor> global_scale{};
  /// How often each scale is stored, along either axis.
  int64_t scale_repeats = 1;

  std::vector<StoredTensor*> outputs();
};

struct Plan {
  std::vector<Step> steps;  ///< In the order of the source's data.
  std::string header;
  uint64_t output_bytes = 0;

  /// Places the steps' outputs, and sets `header` and `output_bytes`.
  void lay_out(const Metadata& metadata);
};

bool is_skipped(const StoredTensor& tensor, const QuantizeOptions& options);
Step copy_step(const StoredTensor& tensor, std::string_view why);
/// With the names and shapes of the single-file layout.
Step plan_step(const StoredTensor& tensor, const QuantizeOptions& options);

/// Whether the command wrote the file, in the single-file layout.
bool is_own_output(const Header& header);

void refuse_if_quantized(const Header& source, const std::string& file);
void refuse_name_collisions(const std::vector<Step*>& steps);
void warn_of_unused_patterns(const std::vector<Step*>& steps,
                             const std::vector<std::string>& patterns);

/// Refuses a source that cannot be quantized as asked, and warns of options that have no effect.
Plan make_plan(const Header& source, const QuantizeOptions& options);

}  // namespace tilecast::cli
