# Whatever else the library imports from the driver succeeds and does nothing.
set(imports ${PROJECT_SOURCE_DIR}/runtime/device/cuda_driver.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${imports})
file(READ ${imports} header)
string(REGEX MATCHALL "TILECAST_IMPORT\\(cu[A-Za-z0-9]+\\)" imports "${header}")
list(JOIN imports "\n" imports)
file(CONFIGURE OUTPUT defaults.c CONTENT [[
#include <cuda.h>
static CUresult succeed(void) { return CUDA_SUCCESS; }
#define TILECAST_IMPORT(name) \
  __typeof__(name) name __attribute__((weak, alias("succeed"), visibility("default")));
@imports@
]] @ONLY)

add_library(tilecast_mock_driver SHARED driver.cpp ${CMAKE_CURRENT_BINARY_DIR}/defaults.c)
target_include_directories(tilecast_mock_driver PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tilecast_mock_driver PRIVATE tilecast_cuda_headers)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/defaults.c PROPERTIES COMPILE_OPTIONS -w)
set_target_properties(tilecast_mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/mock)

# Tests copy it to the names that they want found.
add_library(tilecast_mock_nvrtc MODULE nvrtc.cpp)
target_link_libraries(tilecast_mock_nvrtc PRIVATE tilecast_cuda_headers)
set_target_properties(tilecast_mock_nvrtc PROPERTIES OUTPUT_NAME mock_nvrtc
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/mock)
add_dependencies(tilecast-tests tilecast_mock_driver tilecast_mock_nvrtc)

# The benchmark counts locks as well as timing them.
add_test(NAME WarmCall.TakesNoLockThatThreadsShare COMMAND tilecast-bench-threads --check)
set_tests_properties(WarmCall.TakesNoLockThatThreadsShare PROPERTIES ${test_environment}
  ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:tilecast_mock_driver>;TILECAST_DEVICE=unset:;TILECAST_TUNING_FILE=set:/dev/null")
