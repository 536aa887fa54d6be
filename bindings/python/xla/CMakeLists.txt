# XLA's FFI is a C interface with header-only wrappers, so the handlers link nothing of JAX.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.resources; print(importlib.resources.files('jaxlib'))"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE)
# Not cached, since each of pip's builds has its jaxlib in another place.
find_path(TILECAST_XLA_INCLUDE_DIR xla/ffi/api/ffi.h HINTS ${jaxlib}/include NO_CACHE REQUIRED)

add_library(tilecast_xla MODULE call.cpp handlers.cpp)
target_include_directories(tilecast_xla PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(tilecast_xla SYSTEM PRIVATE ${TILECAST_XLA_INCLUDE_DIR})
target_link_libraries(tilecast_xla PRIVATE tilecast::tilecast)
target_link_options(tilecast_xla PRIVATE "LINKER:--gc-sections,--no-undefined")
set_target_properties(tilecast_xla PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
add_dependencies(tilecast_python tilecast_xla)

if(SKBUILD)
  install(TARGETS tilecast_xla DESTINATION tilecast/lib COMPONENT python)
endif()
