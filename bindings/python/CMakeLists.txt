# The Python package. The target tilecast_python lays it out in the build folder's python/, for
# PYTHONPATH, and the component "python" installs the binaries of the wheel. In both, the package's
# folder has lib/ and bin/.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/tilecast)
file(MAKE_DIRECTORY ${package})
file(GLOB package_sources CONFIGURE_DEPENDS tilecast/[a-z]* tilecast/*.py tilecast/*.pyi)
foreach(path IN LISTS package_sources CMAKE_LIBRARY_OUTPUT_DIRECTORY CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
# The stable ABI takes effect in a wheel, from Python 3.12.
nanobind_add_module(tilecast_native STABLE_ABI NOMINSIZE NB_DOMAIN tilecast NB_SUPPRESS_WARNINGS
                    ${native_sources})
target_include_directories(tilecast_native PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tilecast_native PRIVATE tilecast::tilecast)
set_target_properties(tilecast_native PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/lib)

add_custom_target(tilecast_python ALL)
add_dependencies(tilecast_python tilecast_native tilecast_cli)
add_subdirectory(xla)

if(SKBUILD)
  # A wheel cannot hold links, so the library has only the name that the loader asks for.
  set_target_properties(tilecast PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
  # Keeps what it needs of the system within manylinux_2_34.
  target_sources(tilecast PRIVATE old_glibc.cpp)
  target_link_options(tilecast PRIVATE -static-libstdc++)
  install_notices()
  install(TARGETS tilecast LIBRARY DESTINATION tilecast/lib COMPONENT python NAMELINK_SKIP)
  install(TARGETS tilecast_cli DESTINATION tilecast/bin COMPONENT python)
  install(TARGETS tilecast_native DESTINATION tilecast COMPONENT python)
endif()
