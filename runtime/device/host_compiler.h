// The C++ compiler that builds the emulator's kernels: TILECAST_HOST_CXX, else c++ on PATH.
#pragma once

#include <string>
#include <string_view>

namespace tilecast::runtime {

/// Names the compiler and its options without running it.
std::string host_compiler_identity();

/// Gives the bytes of a shared library.
std::string compile_host_library(std::string_view source, bool has_main_loop);

}  // namespace tilecast::runtime
