include(GNUInstallDirs)

# Each tile program becomes a string with its file's name.
file(GLOB programs CONFIGURE_DEPENDS programs/*.mlir.in)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${programs})
set(strings)
foreach(program IN LISTS programs)
  cmake_path(GET program STEM name)
  file(READ ${program} text)
  string(APPEND strings "inline constexpr const char* ${name} = R\"mlir(${text})mlir\";\n")
endforeach()
file(CONFIGURE OUTPUT programs.h @ONLY
     CONTENT "#pragma once\nnamespace tilecast::nvte::programs {\n@strings@}\n")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tilecast_nvte SHARED ${sources})
unite_by_folder(tilecast_nvte)
add_library(tilecast::nvte ALIAS tilecast_nvte)

# No compiler or loader searches this folder, so it shadows Transformer Engine only when named.
set(folder ${CMAKE_INSTALL_LIBDIR}/tilecast/nvte)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tilecast_nvte PROPERTIES
  OUTPUT_NAME transformer_engine
  EXPORT_NAME nvte
  INSTALL_RPATH "$ORIGIN/../.."
  LINK_DEPENDS ${exports})
target_include_directories(tilecast_nvte
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
target_link_libraries(tilecast_nvte PRIVATE tilecast::tilecast tilecast_fmt Boost::headers)
target_link_options(tilecast_nvte PRIVATE
  "LINKER:--version-script=${exports}"
  "LINKER:--gc-sections,--as-needed,--no-undefined,-z,nodelete")

# A test builds it against the installed files. This target gives clang-tidy its options.
add_executable(nvte-example EXCLUDE_FROM_ALL example/mxfp8.cpp)
target_link_libraries(nvte-example PRIVATE tilecast::nvte)

install(TARGETS tilecast_nvte EXPORT tilecast
        LIBRARY DESTINATION ${folder} INCLUDES DESTINATION ${folder}/include)
install(DIRECTORY include DESTINATION ${folder})
