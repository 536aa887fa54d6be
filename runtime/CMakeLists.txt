file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tilecast SHARED ${sources})
add_library(tilecast::tilecast ALIAS tilecast)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tilecast PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${exports})
target_compile_definitions(tilecast PRIVATE TILECAST_VERSION="${PROJECT_VERSION}")
target_include_directories(tilecast
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tilecast PRIVATE
  tilecast_codegen tilecast_cuda_headers tilecast_xxhash
  Boost::context tilecast_fmt nlohmann_json::nlohmann_json
  Threads::Threads ${CMAKE_DL_LIBS})

# nodelete: handles, kernels and devices live until the process ends, so dlclose must not unmap us.
target_link_options(tilecast PRIVATE
  "LINKER:--version-script=${exports}"
  "LINKER:--gc-sections,--exclude-libs,ALL,--as-needed,--no-undefined,-z,nodelete")
