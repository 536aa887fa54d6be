# Tests of the built command, which they find beside their own binary.
file(GLOB cli_test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(tilecast-cli-tests ${cli_test_sources})
unite_by_folder(tilecast-cli-tests)
add_dependencies(tilecast-cli-tests tilecast_cli)
target_link_libraries(
  tilecast-cli-tests PRIVATE tilecast::tilecast tilecast_reference GTest::gmock GTest::gtest_main
                             nlohmann_json::nlohmann_json)
# The time goes into the command, so optimizing the tests would only slow the build.
target_compile_options(tilecast-cli-tests PRIVATE -O0)
gtest_discover_tests(tilecast-cli-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                     PROPERTIES TIMEOUT 600 ${test_environment})
