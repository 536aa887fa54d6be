# For the generator's developers and its lit tests; not installed.
include(Mlir)
# The driver can write remarks, the one part of LLVM that it needs beyond the support library.
set_property(TARGET MLIRRemarkStreamer APPEND PROPERTY INTERFACE_LINK_LIBRARIES LLVMRemarks)
add_executable(tilecast-opt main.cpp)
target_include_directories(tilecast-opt SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(tilecast-opt PRIVATE tilecast_codegen tilecast_mlir MLIROptLib)
target_link_options(tilecast-opt PRIVATE "LINKER:--gc-sections,--as-needed")
