# The CMake package. The build folder has the layout of an installed tree, so it is a prefix too.

include(CMakePackageConfigHelpers)

set(tecc_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/ir/include")
include(cmake/tecc-plugins.cmake)
# The project's own plugins get warnings and lint for the public headers too.
set_target_properties(tecc::plugin PROPERTIES SYSTEM OFF)

set(package_folder "${PROJECT_BINARY_DIR}/lib/cmake/tecc")
foreach(name tecc-config.cmake tecc-models.cmake tecc-plugins.cmake)
  configure_file(cmake/${name} "${package_folder}/${name}" COPYONLY)
endforeach()
write_basic_package_version_file("${package_folder}/tecc-config-version.cmake"
  COMPATIBILITY SameMajorVersion)
file(CREATE_LINK "${tecc_INCLUDE_DIR}" "${PROJECT_BINARY_DIR}/include" SYMBOLIC)
