find_package(CLI11 2.1 REQUIRED)
include(GNUInstallDirs)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(tilecast_cli ${cli_sources})
target_include_directories(tilecast_cli PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(
  tilecast_cli PRIVATE tilecast::tilecast tilecast_cuda_headers CLI11::CLI11 tilecast_fmt
                       nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tilecast_cli PROPERTIES OUTPUT_NAME tilecast
                                              INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
add_executable(tilecast::cli ALIAS tilecast_cli)
