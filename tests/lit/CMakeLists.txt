include(Mlir)
find_program(TILECAST_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
find_program(TILECAST_FILECHECK FileCheck HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

file(GLOB files CONFIGURE_DEPENDS *.mlir)
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  # Each has its own output folder, so that they can run at once.
  add_test(NAME Lit.${name}
    COMMAND ${TILECAST_LIT} --verbose ${file}
            --param opt=$<TARGET_FILE:tilecast-opt> --param filecheck=${TILECAST_FILECHECK}
            --param output=${CMAKE_CURRENT_BINARY_DIR}/${name})
  set_tests_properties(Lit.${name} PROPERTIES TIMEOUT 60)
endforeach()
