# Runs while installing. Copies the libraries that `programs` load from the conda `environment`
# into lib/tecc, with their licences, and points the installed programs at them.
cmake_policy(VERSION 3.25)
if(POLICY CMP0207)
  cmake_policy(SET CMP0207 NEW)  # normalises the libraries' paths
endif()

set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
set(notices "${prefix}/share/doc/tecc/third-party")
# These are compiled into the programs, so no library gives them away.
set(header_only_packages cli11 dlpack nlohmann_json xxhash)

# Sets `variable` to the file names of the libraries.
function(copy_libraries variable)
  list(TRANSFORM programs PREPEND "${built}/")
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|dl|m|pthread|rt)\\.so)")
  set(names)
  foreach(library IN LISTS libraries)
    cmake_path(IS_PREFIX environment "${library}" NORMALIZE is_in_environment)
    if(NOT is_in_environment)
      continue()
    endif()
    cmake_path(GET library FILENAME name)
    set(copy "${prefix}/lib/tecc/${name}")
    file(REMOVE "${copy}")  # a running program may have the old one mapped
    execute_process(COMMAND "${CMAKE_STRIP}" --strip-unneeded "${library}" -o "${copy}"
      COMMAND_ERROR_IS_FATAL ANY)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_PREFIX}/lib/tecc/${name}")
    list(APPEND names "${name}")
  endforeach()
  set(${variable} "${names}" PARENT_SCOPE)
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()

# Copies the licence files that match the patterns in the package that `record` describes.
function(copy_licences record destination)
  string(JSON unpacked GET "${record}" extracted_package_dir)
  list(TRANSFORM ARGN PREPEND "${unpacked}/" OUTPUT_VARIABLE patterns)
  file(GLOB texts ${patterns})
  if(NOT texts)
    message(WARNING "The licence of ${destination} is left out, as ${unpacked} does not have it. "
      "Before passing this tree on, delete ${environment} and install again.")
  endif()
  file(INSTALL ${texts} DESTINATION "${notices}/${destination}" MESSAGE_NEVER)
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()

function(write_notices libraries)
  set(index "tecc's programs include these packages, as conda-forge built them. The folders here have\n")
  string(APPEND index "their licences. https://github.com/conda-forge has each one's recipe, which names its source.\n\n")
  list(JOIN libraries "|" alternatives)
  string(REGEX REPLACE "[.+]" "[\\0]" alternatives "${alternatives}")
  file(GLOB records "${environment}/conda-meta/*.json")
  foreach(path IN LISTS records)
    cmake_path(GET path FILENAME name)
    string(REGEX REPLACE "-[^-]*-[^-]*$" "" name "${name}")
    file(READ "${path}" record)
    if(name MATCHES "^binutils_impl")
      # GCC's libraries come with their exception, but without the licence that it amends.
      copy_licences("${record}" GPL-3.0 info/licenses/COPYING3)
    elseif(name IN_LIST header_only_packages OR record MATCHES "\"lib/(${alternatives})\"")
      string(JSON version GET "${record}" version)
      string(JSON licence GET "${record}" license)
      string(APPEND index "${name} ${version}: ${licence}\n")
      copy_licences("${record}" ${name} info/licenses/* share/licenses/*/*)
    endif()
  endforeach()
  file(WRITE "${notices}/README" "${index}")
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${notices}/README")
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()

copy_libraries(libraries)
write_notices("${libraries}")
# conda's compiler links the environment's folder into everything, where CMake would leave it.
foreach(program IN LISTS programs)
  file(RPATH_SET FILE "${prefix}/bin/${program}" NEW_RPATH "$ORIGIN/../lib/tecc")
endforeach()
file(GLOB stand_ins "${prefix}/lib/tecc/sim/*.so*" "${prefix}/lib/tecc/glibc/*.so")
foreach(stand_in IN LISTS stand_ins)
  file(RPATH_SET FILE "${stand_in}" NEW_RPATH "$ORIGIN")
endforeach()
