# Defines tilecast_mlir: the parts of MLIR 22 that the generator uses, linked statically.
include_guard(DIRECTORY)

find_program(TILECAST_LLVM_CONFIG NAMES llvm-config-22)
if(TILECAST_LLVM_CONFIG)
  execute_process(COMMAND ${TILECAST_LLVM_CONFIG} --prefix OUTPUT_VARIABLE llvm_prefix
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(MLIR CONFIG HINTS ${llvm_prefix}/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "tilecast needs MLIR 22. Run tools/run build, or set MLIR_DIR.")
endif()

# Packaged MLIR names the 150 MB shared LLVM, of which it needs only the support library.
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(dependencies ${library} INTERFACE_LINK_LIBRARIES)
  if(dependencies)
    list(TRANSFORM dependencies REPLACE "^LLVM$" LLVMSupport)
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${dependencies}")
  endif()
endforeach()

if(NOT TARGET tilecast_mlir)
  add_library(tilecast_mlir INTERFACE)
  target_include_directories(tilecast_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS})
  target_link_libraries(
    tilecast_mlir
    INTERFACE MLIRArithDialect MLIRAsmParser MLIREmitCDialect MLIRFuncDialect MLIRMathDialect
              MLIRPass MLIRSCFDialect MLIRTargetCpp MLIRTransforms)
endif()
