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
  std::optional<StoredTensor> zero_points;
  std::string_view why_copied;

  std::vector<StoredTensor*> outputs();
};

struct FilePlan {
  std::vector<Step> steps;  ///< In the order of the source's data.
  std::string header;
  uint64_t output_bytes = 0;
};

/// Whether the command wrote the file.
bool is_own_output(const Header& header);

/// Refuses a source that cannot be quantized as asked, and warns of options that have no effect.
FilePlan make_plan(const Header& source, const QuantizeOptions& options);

}  // namespace tilecast::cli
