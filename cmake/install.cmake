# The library, its headers, and the package that find_package(aneext) reads.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/aneext)
install(TARGETS aneext EXPORT aneextTargets ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/aneext DESTINATION include)
install(EXPORT aneextTargets NAMESPACE aneext:: DESTINATION ${package_folder})

write_basic_package_version_file(aneextConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/aneextConfig.cmake ${PROJECT_BINARY_DIR}/aneextConfigVersion.cmake
  DESTINATION ${package_folder})
