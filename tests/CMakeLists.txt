find_package(GTest REQUIRED)
include(GoogleTest)

# The oracle. It takes the public API's enums and nothing else from the library.
file(GLOB reference_sources CONFIGURE_DEPENDS reference/*.cpp)
list(FILTER reference_sources EXCLUDE REGEX "_test\\.cpp$")
add_library(tilecast_reference STATIC ${reference_sources})
unite_by_folder(tilecast_reference)
target_include_directories(tilecast_reference PUBLIC ${PROJECT_SOURCE_DIR}
                                                     ${PROJECT_SOURCE_DIR}/include)
target_compile_options(tilecast_reference PUBLIC -ffp-contract=off)

file(GLOB test_sources CONFIGURE_DEPENDS reference/*_test.cpp support/*.cpp ops/*.cpp handles/*.cpp
     runtime/*.cpp fusions/*.cpp members/*.cpp gemm/*.cpp moe/*.cpp tuning/*.cpp programs/*.cpp
     manifests/*.cpp packs/*.cpp)

# Matrices on the device and their comparison, which the tests in nvte/ use too.
set(matrix_sources support/compare.cpp support/data.cpp support/device.cpp
    support/device_matrix.cpp support/golden.cpp fusions/reference.cpp)
list(TRANSFORM matrix_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(REMOVE_ITEM test_sources ${matrix_sources})
add_library(tilecast_test_matrices STATIC ${matrix_sources})
unite_by_folder(tilecast_test_matrices)
target_link_libraries(tilecast_test_matrices PUBLIC tilecast::tilecast tilecast_reference GTest::gtest
                                                    tilecast_fmt nlohmann_json::nlohmann_json)

# The time goes into the library, the oracle and the harness, so optimizing the tests that drive
# them would only slow the build.
set(drivers ${test_sources})
list(FILTER drivers INCLUDE REGEX "_test\\.cpp$")
list(FILTER drivers EXCLUDE REGEX "/reference/[^/]*$")
list(REMOVE_ITEM test_sources ${drivers})
add_library(tilecast_test_drivers OBJECT ${drivers})
unite_by_folder(tilecast_test_drivers)
target_compile_options(tilecast_test_drivers PRIVATE -O0)
target_include_directories(tilecast_test_drivers PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(tilecast_test_drivers PUBLIC tilecast_test_matrices tilecast_cuda_headers
                                                   GTest::gmock tilecast_xxhash tilecast_zstd)

# The tests of users' programs carry the example's text, so that they run from any folder.
set(example ${PROJECT_SOURCE_DIR}/examples/int8_blocks.mlir)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${example})
file(READ ${example} int8_example)
configure_file(programs/example.h.in programs/example.h @ONLY)

# Those of packs carry a pack of the first release likewise.
file(READ stored/v1/group.pack version1_digits HEX)
string(REGEX REPLACE ".." "\\\\x\\0" version1_escapes ${version1_digits})
configure_file(packs/sample.h.in packs/sample.h @ONLY)

add_executable(tilecast-tests ${test_sources})
unite_by_folder(tilecast-tests)
# It replaces operator new and delete, which must not be inlined into their callers.
set_source_files_properties(support/allocations.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(tilecast-tests tilecast_pack_only)
target_link_libraries(tilecast-tests PRIVATE tilecast_test_drivers GTest::gtest_main
                                             Threads::Threads ${CMAKE_DL_LIBS})

# NVIDIA's wheels, and toolkits before 12.8, lack some of what these headers need.
include(CheckIncludeFileCXX)
get_target_property(CMAKE_REQUIRED_INCLUDES tilecast_cuda_headers INTERFACE_INCLUDE_DIRECTORIES)
check_include_file_cxx(cuda_fp4.h TILECAST_HAS_CUDA_CASTS)
unset(CMAKE_REQUIRED_INCLUDES)
if(TILECAST_HAS_CUDA_CASTS)
  set_source_files_properties(reference/cuda_casts_test.cpp
                              PROPERTIES COMPILE_DEFINITIONS TILECAST_HAS_CUDA_CASTS)
endif()

set(test_environment ENVIRONMENT TILECAST_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
gtest_discover_tests(tilecast-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                     PROPERTIES TIMEOUT 600 ${test_environment})

add_subdirectory(cli)
add_subdirectory(fuzz)
add_subdirectory(install)
add_subdirectory(lit)
add_subdirectory(nvte)
if(TILECAST_BUILD_PYTHON)
  add_subdirectory(python)
endif()
add_subdirectory(runtime/mock)
