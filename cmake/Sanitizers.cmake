# Instruments the product for TILECAST_SANITIZE. The tests are only linked with the sanitizer, so a
# compiler cache can give them the objects of a plain build.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  message(FATAL_ERROR "TILECAST_SANITIZE needs GCC")
elseif(TILECAST_SANITIZE STREQUAL address)
  set(sanitizer -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
elseif(TILECAST_SANITIZE STREQUAL thread)
  set(sanitizer -fsanitize=thread)
else()
  message(FATAL_ERROR "TILECAST_SANITIZE is '${TILECAST_SANITIZE}', but must be address or thread")
endif()
add_link_options(${sanitizer})

# Adds OPTIONS to the sources under FOLDER, whose targets it must define, that match the expressions.
function(add_source_options folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "ONLY;EXCEPT" OPTIONS)
  file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  if(arg_ONLY)
    list(FILTER sources INCLUDE REGEX ${arg_ONLY})
  endif()
  if(arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  set_property(SOURCE ${sources} DIRECTORY ${folder} APPEND PROPERTY COMPILE_OPTIONS ${arg_OPTIONS})
endfunction()

function(instrument_product)
  set(options -O0 -D_GLIBCXX_ASSERTIONS ${sanitizer})
  add_source_options(runtime OPTIONS ${options})
  add_source_options(tools/cli OPTIONS ${options})
  add_source_options(bindings/nvte OPTIONS ${options})
  if(TILECAST_SANITIZE STREQUAL address)
    # LLVM's headers would poison arenas that its uninstrumented libraries then hand out.
    add_source_options(codegen OPTIONS ${options} -U__SANITIZE_ADDRESS__)
  else()
    # Each compile has an MLIR context of its own, so these share nothing.
    add_source_options(codegen OPTIONS ${options} EXCEPT "/(dialect|passes|programs)/")
    # Fibers end without returning, which would overflow the sanitizer's copy of the call stack.
    add_source_options(runtime OPTIONS --param=tsan-instrument-func-entry-exit=0
                       ONLY "/emulator_runner")
  endif()
  if(TILECAST_BUILD_TESTS)
    # It replaces operator new, unless a sanitizer does.
    add_source_options(tests OPTIONS ${options} ONLY "/support/allocations")
  endif()
endfunction()
cmake_language(DEFER CALL instrument_product)
