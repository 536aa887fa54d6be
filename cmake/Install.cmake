# The installed package. Every path in it is relative, so the prefix can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tilecast EXPORT tilecast INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tilecast TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)

if(TARGET tilecast_cli)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(tilecast_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  install(TARGETS tilecast_cli)
endif()

# The library has no public dependency, so the exported target is the whole package file.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilecast)
install(EXPORT tilecast FILE tilecastConfig.cmake NAMESPACE tilecast:: DESTINATION ${package_dir})
write_basic_package_version_file(tilecastConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tilecastConfigVersion.cmake DESTINATION ${package_dir})
