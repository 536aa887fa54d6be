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

# The licences of what is compiled in. Boost's and libstdc++'s ask for no notice in a binary.
function(install_notices)
  set(where DESTINATION ${SKBUILD_METADATA_DIR}/licenses/third-party COMPONENT python)
  foreach(package libmlir-22-dev libzstd-dev libfmt-dev libxxhash-dev nlohmann-json3-dev libcli11-dev)
    install(FILES /usr/share/doc/${package}/copyright RENAME ${package}.txt OPTIONAL ${where})
  endforeach()
  foreach(package nanobind jaxlib nvidia-nvtx)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import importlib.metadata as m; \
print(next(f.locate() for f in m.files('${package}') if 'licenses' in f.parts))"
      OUTPUT_VARIABLE licence OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    install(FILES ${licence} RENAME ${package}.txt ${where})
  endforeach()
  file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header)
  string(FIND "${header}" "#ifndef" end)
  string(SUBSTRING "${header}" 0 ${end} licence)
  file(WRITE ${PROJECT_BINARY_DIR}/robin-map.txt "${licence}")
  install(FILES ${PROJECT_BINARY_DIR}/robin-map.txt ${where})
endfunction()
