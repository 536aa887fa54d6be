# Defines tilecast_cuda_headers. Only headers are needed: the libraries are opened at run time.
# tools/run also runs this file as a script, whose exit status says whether it must fetch them.
set(cuda_roots
    ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda /usr
    ${CMAKE_CURRENT_LIST_DIR}/../.deps/cuda ${wheel_cuda_root})

function(tilecast_has_cuda_headers result root)
  foreach(header cuda.h nvrtc.h nvtx3/nvToolsExt.h)
    if(NOT EXISTS ${root}/include/${header})
      set(${result} FALSE PARENT_SCOPE)
      return()
    endif()
  endforeach()
  file(STRINGS ${root}/include/cuda.h version REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${version}")
  if(version GREATER_EQUAL 12040)
    set(${result} TRUE PARENT_SCOPE)
  else()
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

set(TILECAST_CUDA_ROOT "" CACHE PATH "A folder with the CUDA headers in include/; searched if empty")
if(TILECAST_CUDA_ROOT)
  set(cuda_roots ${TILECAST_CUDA_ROOT})
endif()
foreach(root IN LISTS cuda_roots)
  tilecast_has_cuda_headers(cuda_headers_found ${root})
  if(cuda_headers_found)
    cmake_path(SET cuda_include_dir NORMALIZE ${root}/include)
    break()
  endif()
endforeach()

if(NOT cuda_headers_found)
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
