// Spoiling a job, and checking that it is then refused.
#pragma once

#include <functional>

#include "tests/support/cases.h"
#include "tests/support/refusal.h"

namespace tilecast::test {

using Words = std::initializer_list<std::string_view>;
using BufferEdit = std::function<void(Buffer&)>;

template <typename Job>
testing::AssertionResult refuses(const Job& job, Words words,
                                 tilecast_status status = TILECAST_ERROR_INVALID_ARGUMENT) {
  if (auto result = refused(job.run(), words, status); !result) {
    return result << "\n  in " << job.description;
  }
  return job.untouched();
}

inline void edit_slot(Tensor& tensor, tilecast_slot slot, const BufferEdit& edit) {
  Buffer buffer = tensor.slot(slot);
  edit(buffer);
  tensor.set_slot(slot, buffer);
}

}  // namespace tilecast::test
