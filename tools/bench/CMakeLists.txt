add_executable(tilecast-bench-threads threads.cpp lock_counts.cpp)
target_link_libraries(tilecast-bench-threads PRIVATE tilecast_cli_support Threads::Threads)
