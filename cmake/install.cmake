# The headers, and what find_package(eachwise) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/eachwise)
configure_package_config_file(cmake/eachwise-config.cmake.in eachwise-config.cmake
                              INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(eachwise-config-version.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)

install(DIRECTORY include/eachwise TYPE INCLUDE)
install(FILES cmake/language.cmake ${PROJECT_BINARY_DIR}/eachwise-config.cmake
              ${PROJECT_BINARY_DIR}/eachwise-config-version.cmake DESTINATION ${package_dir})
