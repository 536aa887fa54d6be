# Times Transformer Engine's ABI beside the native calls. Built only when asked for.
set(cli ${PROJECT_SOURCE_DIR}/tools/cli)
add_executable(tilecast-nvte-bench EXCLUDE_FROM_ALL main.cpp jobs.cpp ${cli}/device.cpp
               ${cli}/terminal.cpp ${cli}/measure/driver.cpp ${cli}/measure/gpu_timer.cpp
               ${cli}/measure/timer.cpp)
target_include_directories(tilecast-nvte-bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tilecast-nvte-bench PRIVATE tilecast::nvte tilecast::tilecast
  tilecast_cuda_headers tilecast_fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
