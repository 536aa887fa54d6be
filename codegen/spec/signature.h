// What a tile program takes, as its IR says: all that binding and tuning know of it.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "codegen/spec/views.h"

namespace tilecast::codegen {

struct Parameter {
  std::string name;  ///< For messages. Of a user's program, as in its text: "%x".
  std::size_t operand = 0;
  Format format = Format::fp32;
  ViewShape view;
  bool written = false;
  bool slice = false;
  /// The operand that counts the rows of a view that is gathered; otherwise -1.
  int count = -1;
  /// Along each axis, the longest domain over which what is written to the view is right; 0 is any.
  tile::Extents reach;
};

struct Signature {
  std::vector<Parameter> views;
  std::vector<Parameter> scalars;
};

/// That of a resolved spec's program; of a GEMM, that of its epilogue.
Signature signature_of(const KernelSpec& spec);

}  // namespace tilecast::codegen
