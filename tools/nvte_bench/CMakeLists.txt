# Times Transformer Engine's ABI beside the native calls. Built only when asked for.
add_executable(tilecast-nvte-bench EXCLUDE_FROM_ALL main.cpp jobs.cpp)
target_link_libraries(tilecast-nvte-bench PRIVATE tilecast::nvte tilecast_cli_support)
