# Tests of libtransformer_engine.so, in a program of their own because they choose the device by
# the environment.
file(GLOB nvte_test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(tilecast-nvte-tests ${nvte_test_sources})
unite_by_folder(tilecast-nvte-tests)
target_link_libraries(tilecast-nvte-tests PRIVATE tilecast::nvte tilecast_test_matrices
                                                  tilecast_cuda_headers)
target_compile_options(tilecast-nvte-tests PRIVATE -O0)
gtest_discover_tests(tilecast-nvte-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                     NO_PRETTY_VALUES PROPERTIES TIMEOUT 600 ${test_environment})

add_test(NAME NvteMockDriver.TwoGpus COMMAND tilecast-nvte-tests --gtest_filter=NvteTwoGpus.*)
set_tests_properties(NvteMockDriver.TwoGpus PROPERTIES ${test_environment}
  SKIP_REGULAR_EXPRESSION "SKIPPED" ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:tilecast_mock_driver>;TILECAST_DEVICE=unset:")

add_test(NAME NvtePackage.ExportsTheAbiFromItsOwnFolder
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/surface.sh ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR}
          ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR} $<TARGET_FILE:tilecast-nvte-tests>
          ${sanitizer})
set_tests_properties(NvtePackage.ExportsTheAbiFromItsOwnFolder PROPERTIES TIMEOUT 300
  ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};TILECAST_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/cache")
