# The installed package. Every path in it is relative, so the prefix can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tilecast EXPORT tilecast INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tilecast TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)

if(TARGET tilecast_cli)
  set_target_properties(tilecast_cli PROPERTIES EXPORT_NAME cli)
  install(TARGETS tilecast_cli EXPORT tilecast)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilecast)
install(EXPORT tilecast FILE tilecastTargets.cmake NAMESPACE tilecast:: DESTINATION ${package_dir})
write_basic_package_version_file(tilecastConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tilecastConfigVersion.cmake cmake/tilecastConfig.cmake
              cmake/tilecastPack.cmake DESTINATION ${package_dir})
