# fmt, linked statically. Distributions ship only a shared library, and the header-only form takes
# most of each file's compile time, so it is compiled once here, with all its functions kept.
find_package(fmt REQUIRED)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  file(CONFIGURE OUTPUT fmt.cpp CONTENT "#include <fmt/format.h>\n")
  add_library(tilecast_fmt STATIC ${PROJECT_BINARY_DIR}/fmt.cpp)
  target_compile_options(tilecast_fmt PRIVATE -O1 -fno-inline -fkeep-inline-functions)
  target_link_libraries(tilecast_fmt PRIVATE fmt::fmt-header-only)
  target_include_directories(tilecast_fmt SYSTEM INTERFACE
    $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  add_library(tilecast_fmt INTERFACE)
  target_link_libraries(tilecast_fmt INTERFACE fmt::fmt-header-only)
endif()
