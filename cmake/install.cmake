# The libraries, the headers, find_package(tensieve) and tensieve.pc. No file holds an absolute
# path, so an installed copy can be moved. Modules and tools have their rules beside their targets.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensieve)
install(TARGETS tensieve_shared tensieve_static tensieve_headers EXPORT tensieve-targets)
install(DIRECTORY include/tensieve TYPE INCLUDE)
# In a folder of its own, so that it replaces no other package's dlpack.h.
set(bundled_folder ${CMAKE_INSTALL_INCLUDEDIR}/tensieve/bundled)
install(DIRECTORY ${TENSIEVE_DLPACK_INCLUDE_DIR}/dlpack DESTINATION ${bundled_folder})
target_include_directories(tensieve_headers INTERFACE $<INSTALL_INTERFACE:${bundled_folder}>)

install(EXPORT tensieve-targets NAMESPACE tensieve:: DESTINATION ${package_folder})
# A later release runs every program that an earlier one did.
write_basic_package_version_file(tensieve-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tensieve-config.cmake ${PROJECT_BINARY_DIR}/tensieve-config-version.cmake
        DESTINATION ${package_folder})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
           OUTPUT_VARIABLE headers_from_library)
configure_file(cmake/tensieve.pc.in tensieve.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensieve.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
