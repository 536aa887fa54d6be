# Settings for a build that pip starts, which has no tools/run to make them.
set(CMAKE_INSTALL_BINDIR bin)
set(CMAKE_INSTALL_LIBDIR lib)
set(TILECAST_PYTHON ${Python_EXECUTABLE}) # It has Jinja2, from pyproject.toml.

# The last place to look for the CUDA headers: the wheels that pyproject.toml requires.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nvidia.cu13; print(*nvidia.cu13.__path__, sep=';')"
  OUTPUT_VARIABLE wheel_cuda_root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)

find_program(ccache ccache NO_CACHE)
if(ccache AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${ccache})
endif()
