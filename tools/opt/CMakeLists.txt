# For the generator's developers and its lit tests; not installed.
include(Mlir)
add_executable(tilecast-opt main.cpp)
target_include_directories(tilecast-opt SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(tilecast-opt PRIVATE tilecast_codegen tilecast_mlir MLIROptLib)
target_link_options(tilecast-opt PRIVATE "LINKER:--gc-sections,--as-needed")
