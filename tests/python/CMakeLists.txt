# pytest runs on the package as a user gets it: built as a wheel, and installed.
set(site ${CMAKE_CURRENT_BINARY_DIR}/site)
add_test(NAME Python.WheelInstalls
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/install_wheel.sh
          ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR} ${site})
# With no ccache, the wheel is a whole build.
set_tests_properties(Python.WheelInstalls PROPERTIES FIXTURES_SETUP wheel TIMEOUT 3600 COST 1000)

# One process for each framework, since each takes seconds to import.
file(GLOB Torch CONFIGURE_DEPENDS test_torch_*.py)
file(GLOB Jax CONFIGURE_DEPENDS test_jax_*.py)
file(GLOB Vllm CONFIGURE_DEPENDS test_vllm*.py)
file(GLOB Package CONFIGURE_DEPENDS test_*.py)
list(REMOVE_ITEM Package ${Torch} ${Jax} ${Vllm})
foreach(group Torch Jax Vllm Package)
  add_test(NAME Python.${group} COMMAND ${Python_EXECUTABLE} -m pytest ${${group}})
  set_tests_properties(Python.${group} PROPERTIES
    FIXTURES_REQUIRED wheel TIMEOUT 1800 COST 100
    ENVIRONMENT "PYTHONPATH=${site};TILECAST_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/cache;TILECAST_TUNING_FILE=/dev/null")
endforeach()
