# The CMake package and the install rules. The build folder has the layout of an installed tree,
# so it serves as a prefix too, and installing is copying.

include(CMakePackageConfigHelpers)

set(tecc_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/ir/include")
include(cmake/tecc-plugins.cmake)
# The project's own plugins get warnings and lint for the public headers too.
set_target_properties(tecc::plugin PROPERTIES SYSTEM OFF)

set(package_folder "${PROJECT_BINARY_DIR}/lib/cmake/tecc")
foreach(name tecc-config.cmake tecc-plugins.cmake)
  configure_file(cmake/${name} "${package_folder}/${name}" COPYONLY)
endforeach()
write_basic_package_version_file("${package_folder}/tecc-config-version.cmake"
  COMPATIBILITY SameMajorVersion)
file(CREATE_LINK "${tecc_INCLUDE_DIR}" "${PROJECT_BINARY_DIR}/include" SYMBOLIC)

install(DIRECTORY "${tecc_INCLUDE_DIR}/" DESTINATION include)
foreach(folder bin lib share)
  install(DIRECTORY "${PROJECT_BINARY_DIR}/${folder}" DESTINATION . USE_SOURCE_PERMISSIONS)
endforeach()
