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
target_include_directories(tilecast_nvte
  PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/include
  PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

# No compiler or loader searches this folder, so it shadows Transformer Engine only when named.
set(folder ${CMAKE_INSTALL_LIBDIR}/tilecast/nvte)
# The same objects, linked with the run path that they need there.
add_library(tilecast_nvte_installed SHARED $<TARGET_OBJECTS:tilecast_nvte>)
set_target_properties(tilecast_nvte_installed PROPERTIES
  EXPORT_NAME nvte
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tilecast/nvte
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../..")

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
foreach(library IN ITEMS tilecast_nvte tilecast_nvte_installed)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME transformer_engine LINK_DEPENDS ${exports})
  target_link_libraries(${library} PRIVATE tilecast::tilecast tilecast_fmt Boost::headers)
  target_link_options(${library} PRIVATE
    "LINKER:--version-script=${exports}"
    "LINKER:--gc-sections,--as-needed,--no-undefined,-z,nodelete")
endforeach()

# A test builds it against the installed files. This target gives clang-tidy its options.
add_executable(nvte-example EXCLUDE_FROM_ALL example/mxfp8.cpp)
target_link_libraries(nvte-example PRIVATE tilecast::nvte)

install(TARGETS tilecast_nvte_installed EXPORT tilecast
        LIBRARY DESTINATION ${folder} INCLUDES DESTINATION ${folder}/include)
install(DIRECTORY include DESTINATION ${folder})
