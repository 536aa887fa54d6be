# Defines tilecast_cuda_headers. Only headers are needed: the libraries are opened at run time.
# tools/run also runs this file as a script, whose exit status says whether it must fetch them.
set(cuda_roots
    ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda /usr
    ${CMAKE_CURRENT_LIST_DIR}/../.deps/cuda ${wheel_cuda_root})

set(TILECAST_CUDA_ROOT "" CACHE PATH "A folder with the CUDA headers in include/; searched if empty")
if(TILECAST_CUDA_ROOT)
  set(cuda_roots ${TILECAST_CUDA_ROOT})
endif()
foreach(root IN LISTS cuda_roots)
  cmake_path(SET folder NORMALIZE ${root}/include)
  if(EXISTS ${folder}/cuda.h AND EXISTS ${folder}/nvrtc.h AND EXISTS ${folder}/nvtx3/nvToolsExt.h)
    file(STRINGS ${folder}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
    if(cuda_version GREATER_EQUAL 12040)
      set(cuda_include_dir ${folder})
      break()
    endif()
  endif()
endforeach()

if(NOT cuda_include_dir)
  list(JOIN cuda_roots ", " searched)
  message(FATAL_ERROR
    "Found no include/ folder with cuda.h, nvrtc.h and nvtx3/ of CUDA 12.4 or newer in: "
    "${searched}. Run `tools/run build`, which fetches them from NVIDIA's wheels, or name a "
    "toolkit with -DTILECAST_CUDA_ROOT=DIR.")
endif()
message(STATUS "CUDA headers: ${cuda_include_dir}")

if(NOT CMAKE_SCRIPT_MODE_FILE)
  add_library(tilecast_cuda_headers INTERFACE)
  target_include_directories(tilecast_cuda_headers SYSTEM INTERFACE ${cuda_include_dir})
endif()
