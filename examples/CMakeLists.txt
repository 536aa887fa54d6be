# Also a project of its own: cmake -S examples -B DIR -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(tilecast_examples LANGUAGES C)

if(NOT TARGET tilecast::tilecast)
  find_package(tilecast 0.1 REQUIRED)
endif()

add_executable(quantize-example quantize.c)
target_link_libraries(quantize-example PRIVATE tilecast::tilecast)
set_target_properties(quantize-example PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
