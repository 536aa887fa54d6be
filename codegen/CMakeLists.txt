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

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE definitions CONFIGURE_DEPENDS *.h *.td ${PROJECT_SOURCE_DIR}/templates/*.j2)

# The primitives, and a hash of all that decides what the generator writes.
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${TILECAST_PYTHON} ${PROJECT_SOURCE_DIR}/templates/embed.py --output ${embedded}
          --salt ${LLVM_PACKAGE_VERSION} ${sources} ${definitions}
  DEPENDS ${PROJECT_SOURCE_DIR}/templates/embed.py ${sources} ${definitions}
  COMMENT "Rendering the device primitives"
  VERBATIM)

add_library(tilecast_codegen STATIC ${sources} ${embedded} ${dialect_outputs})
target_include_directories(tilecast_codegen PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(tilecast_codegen SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
# The time goes into MLIR's own libraries, so more optimization would only slow the build.
target_compile_options(tilecast_codegen PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(tilecast_codegen PRIVATE tilecast_mlir tilecast_fmt)
