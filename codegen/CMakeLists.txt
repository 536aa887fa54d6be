file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE definitions CONFIGURE_DEPENDS *.h *.td ${PROJECT_SOURCE_DIR}/templates/*.j2)

# The primitives, and a hash of all that decides what a kernel computes and how it is called.
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
set(embed ${PROJECT_SOURCE_DIR}/templates/embed.py)
set(hashed ${sources} ${definitions} ${embed}
           ${PROJECT_SOURCE_DIR}/runtime/device/emulator_prelude.h)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${TILECAST_PYTHON} ${embed} --output ${embedded} ${hashed}
  DEPENDS ${hashed}
  COMMENT "Rendering the device primitives"
  VERBATIM)

function(add_codegen_library name)
  add_library(${name} STATIC ${ARGN})
  unite_by_folder(${name})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  # The time goes into MLIR's own libraries, so more optimization would only slow the build.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(${name} PRIVATE tilecast_fmt)
endfunction()

# What the runtime needs to name and launch kernels. None of it may use MLIR or LLVM.
file(GLOB spec_sources CONFIGURE_DEPENDS spec/*.cpp schedule/*.cpp skeletons/*.cpp
     skeletons/gemm/*.cpp dialect/layout.cpp user/members.cpp user/plain_text.cpp user/registry.cpp)
add_codegen_library(tilecast_specs ${spec_sources} ${embedded})

set(stand_in ${CMAKE_CURRENT_SOURCE_DIR}/no_generator.cpp)
add_codegen_library(tilecast_no_generator ${stand_in})
target_link_libraries(tilecast_no_generator PUBLIC tilecast_specs)
if(TILECAST_PACK_ONLY)
  return()
endif()

include(Mlir)

set(dialect_outputs)
function(generate_from_ods output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/dialect/${output})
  file(GLOB definitions ${CMAKE_CURRENT_SOURCE_DIR}/dialect/*.td)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${path}
    COMMAND mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR} --write-if-changed -o ${path}
            ${CMAKE_CURRENT_SOURCE_DIR}/dialect/thread_ops.td
    DEPENDS ${definitions}
    VERBATIM)
  set(dialect_outputs ${dialect_outputs} ${path} PARENT_SCOPE)
endfunction()

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/dialect)
set(parts dialect enums attributes types ops)
set(generators dialect enum attrdef typedef op)
foreach(part generator IN ZIP_LISTS parts generators)
  generate_from_ods(${part}.h.inc -gen-${generator}-decls)
  generate_from_ods(${part}.cpp.inc -gen-${generator}-defs)
endforeach()

list(REMOVE_ITEM sources ${spec_sources} ${stand_in})
add_codegen_library(tilecast_codegen ${sources} ${dialect_outputs})
target_include_directories(tilecast_codegen SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(tilecast_codegen PUBLIC tilecast_specs PRIVATE tilecast_mlir)
