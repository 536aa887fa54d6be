// TILECAST_RECORD: collects the lines of the calls that a process makes. A call that is known takes
// no lock and allocates nothing, and none fails because its line cannot be written.
#pragma once

#include <span>

#include "runtime/manifest/lines.h"

namespace tilecast::runtime {

/// Leaves products to ListedCall.
void record(std::span<const codegen::KernelSpec> specs);

/// Records a call whose line has more than its specs tell. While it lives, a miss on this thread
/// names that line.
class ListedCall {
 public:
  explicit ListedCall(const Product& product);
  ListedCall(const LayerRequest& layer, std::span<const codegen::KernelSpec> specs);
  ListedCall(const ListedCall&) = delete;
  ListedCall& operator=(const ListedCall&) = delete;
  ~ListedCall();

  /// Empty unless this thread is in a call whose lines list `spec`.
  static ManifestLines current_lines(const codegen::KernelSpec& spec);

 private:
  const Product* product_ = nullptr;
  const LayerRequest* layer_ = nullptr;
};

}  // namespace tilecast::runtime
