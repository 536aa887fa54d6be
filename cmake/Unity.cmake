# Most of a small file's time, in the compiler and in clang-tidy, goes into the headers that its
# neighbours read too.

# What tests/fuzz links without the rest of the library and the command.
set(parser_sources
    runtime/jit/cache_entry runtime/manifest/parse
    runtime/manifest/grouped_numbers
    runtime/pack/archive runtime/pack/pack runtime/support/files runtime/tuning/format
    tools/cli/checkpoint/input_file tools/cli/checkpoint/json_limits
    tools/cli/checkpoint/safetensors)
list(TRANSFORM parser_sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.cpp")

# Compiles the target's sources as one unit for each folder, and one for the parsers. A source with
# options of its own, or with SKIP_UNITY_BUILD_INCLUSION, is still compiled alone.
function(unite_by_folder target)
  if(NOT TILECAST_UNITY_BUILD)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    get_source_file_property(generated ${source} GENERATED)
    if(source IN_LIST parser_sources)
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP parsers)
    elseif(NOT generated)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  # A unit names its sources by absolute paths, which __FILE__ would carry into ccache's keys.
  target_compile_options(${target} PRIVATE -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
endfunction()
