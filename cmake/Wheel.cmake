# Settings for a build that pip starts, which has no tools/run to make them.
set(CMAKE_INSTALL_BINDIR bin)
set(CMAKE_INSTALL_LIBDIR lib)
set(TILECAST_PYTHON ${Python_EXECUTABLE}) # It has Jinja2, from pyproject.toml.

find_program(ccache ccache NO_CACHE)
if(ccache AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${ccache})
endif()
