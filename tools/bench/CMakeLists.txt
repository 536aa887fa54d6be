add_executable(tilecast-bench-threads threads.cpp lock_counts.cpp
               "$<FILTER:$<TARGET_OBJECTS:tilecast_cli>,INCLUDE,/(measure/driver|terminal)[.]cpp>")
target_include_directories(tilecast-bench-threads PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tilecast-bench-threads PRIVATE tilecast::tilecast tilecast_cuda_headers
                                                     tilecast_fmt Threads::Threads ${CMAKE_DL_LIBS})
