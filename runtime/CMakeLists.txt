function(add_runtime_library name generator)
  add_library(${name} SHARED ${ARGN})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${name} PROPERTIES
    OUTPUT_NAME tilecast
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}
    BUILD_WITH_INSTALL_RPATH ON
    LINK_DEPENDS ${exports})
  target_link_libraries(${name} PRIVATE
    ${generator} tilecast_cuda_headers tilecast_xxhash tilecast_zstd
    Boost::context tilecast_fmt nlohmann_json::nlohmann_json
    Threads::Threads ${CMAKE_DL_LIBS})
  # nodelete: handles, kernels and devices live until the process ends, so dlclose must not unmap us.
  target_link_options(${name} PRIVATE
    "LINKER:--version-script=${exports}"
    "LINKER:--gc-sections,--exclude-libs,ALL,--as-needed,--no-undefined,-z,nodelete")
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set(builder "/manifest/pack_builder[.]cpp")
set(no_builder ${CMAKE_CURRENT_SOURCE_DIR}/manifest/no_pack_builder.cpp)
set_source_files_properties(manifest/pack_builder.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(TILECAST_PACK_ONLY)
  list(FILTER sources EXCLUDE REGEX ${builder})
  add_runtime_library(tilecast tilecast_no_generator ${sources})
else()
  list(REMOVE_ITEM sources ${no_builder})
  add_runtime_library(tilecast tilecast_codegen ${sources})
  # What TILECAST_PACK_ONLY gives, for the price of a link.
  add_runtime_library(tilecast_pack_only tilecast_no_generator ${no_builder}
    $<FILTER:$<TARGET_OBJECTS:tilecast>,EXCLUDE,${builder}>)
  target_include_directories(tilecast_pack_only PRIVATE ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(tilecast_pack_only PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/pack-only)
endif()
unite_by_folder(tilecast)
add_library(tilecast::tilecast ALIAS tilecast)

target_compile_definitions(tilecast PRIVATE TILECAST_VERSION="${PROJECT_VERSION}")
target_include_directories(tilecast
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR})
