add_test(NAME Package.WorksFromCAfterBeingMoved
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/moved_package.sh
          ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
# A sanitized library loads only into a program that links the sanitizer.
list(JOIN sanitizer " " link_flags)
set(toolchain "CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER};CMAKE_GENERATOR=${CMAKE_GENERATOR}")
set_tests_properties(Package.WorksFromCAfterBeingMoved PROPERTIES
  ENVIRONMENT "${toolchain};LDFLAGS=${link_flags}"
  TIMEOUT 300)

add_test(NAME Package.ManualsCommandsRunAsPrinted
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/manual.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
if(TILECAST_SANITIZE) # The manual's commands do not link it.
  set_tests_properties(Package.ManualsCommandsRunAsPrinted PROPERTIES DISABLED ON)
endif()

add_test(NAME Package.LibraryExportsOnlyTheApiAndStandsAlone
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/library_surface.sh
          $<TARGET_FILE:tilecast> ${PROJECT_SOURCE_DIR}/include/tilecast)

add_test(NAME Package.NoRunPathNamesTheCurrentFolder
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/run_paths.sh ${PROJECT_BINARY_DIR})

add_test(NAME Package.PackOnlyLibraryHasTheSameApi
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/library_surface.sh
          $<TARGET_FILE:tilecast_pack_only> ${PROJECT_SOURCE_DIR}/include/tilecast)

add_test(NAME Package.PackOnlyBuildNeedsNoMlir
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/pack_only.sh ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR}
          -DTILECAST_CUDA_ROOT=${TILECAST_CUDA_ROOT} -DTILECAST_PYTHON=${TILECAST_PYTHON})
set_tests_properties(Package.PackOnlyBuildNeedsNoMlir PROPERTIES ENVIRONMENT "${toolchain}")
