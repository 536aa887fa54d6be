find_package(CLI11 2.1 REQUIRED)
include(GNUInstallDirs)

# What the benchmarks use too.
set(shared_sources device.cpp terminal.cpp measure/driver.cpp measure/timer.cpp)
add_library(tilecast_cli_support STATIC ${shared_sources})
target_include_directories(tilecast_cli_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(
  tilecast_cli_support PUBLIC tilecast::tilecast tilecast_cuda_headers tilecast_fmt
                              nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

file(GLOB_RECURSE cli_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM cli_sources ${shared_sources})
add_executable(tilecast_cli ${cli_sources})
unite_by_folder(tilecast_cli)
target_link_libraries(tilecast_cli PRIVATE tilecast_cli_support tilecast_xxhash CLI11::CLI11)
target_link_options(tilecast_cli PRIVATE LINKER:--gc-sections)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tilecast_cli PROPERTIES OUTPUT_NAME tilecast BUILD_WITH_INSTALL_RPATH ON
                                              INSTALL_RPATH "$ORIGIN/${bin_to_lib};$ORIGIN/../lib")
add_executable(tilecast::cli ALIAS tilecast_cli)
