# tecc_add_model(name model.onnx TARGET cpu|cuda
#                [PRECISION precision] [ARCH arch...] [CONFIG file.yaml] [PLUGINS plugin...]
#                [INPUT_VALUES name=value...] [STATE auto|output=input...] [LAST output:axis...]
#                [OPTIONS flag...] [DEPENDS file...])
#
# Compiles the model into libname.so whenever it or its external data changes. Linking with the
# target `name` gives that and the header name.h. `name::library` stands for the file, as in
# $<TARGET_FILE:name::library>. A plugin is a target of tecc_add_plugin, or a file.

cmake_policy(PUSH)
cmake_policy(VERSION 3.19...3.25)

function(tecc_add_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "TARGET;PRECISION;CONFIG"
    "ARCH;PLUGINS;INPUT_VALUES;STATE;LAST;OPTIONS;DEPENDS")
  if(DEFINED ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tecc_add_model(${name}): unknown arguments: ${ARG_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT ARG_TARGET AND NOT ARG_CONFIG)
    message(FATAL_ERROR "tecc_add_model(${name}): give TARGET cpu or TARGET cuda")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.tecc")
  set(library "${folder}/lib${name}.so")
  get_filename_component(model "${model}" ABSOLUTE)
  set(flags)
  set(sources "${model}" ${ARG_DEPENDS})

  list(JOIN ARG_ARCH "," ARG_ARCH)
  if(ARG_CONFIG)
    get_filename_component(ARG_CONFIG "${ARG_CONFIG}" ABSOLUTE)
    list(APPEND sources "${ARG_CONFIG}")
  endif()
  foreach(keyword TARGET PRECISION ARCH CONFIG)
    if(ARG_${keyword})
      string(TOLOWER ${keyword} flag)
      list(APPEND flags --${flag} "${ARG_${keyword}}")
    endif()
  endforeach()
  foreach(value IN LISTS ARG_INPUT_VALUES)
    list(APPEND flags "--input-value=${value}")
  endforeach()
  foreach(pair IN LISTS ARG_STATE)
    list(APPEND flags "--state=${pair}")
  endforeach()
  foreach(axis IN LISTS ARG_LAST)
    list(APPEND flags "--last=${axis}")
  endforeach()
  foreach(plugin IN LISTS ARG_PLUGINS)
    if(TARGET "${plugin}")
      list(APPEND flags --plugin "$<TARGET_FILE:${plugin}>")
    else()
      get_filename_component(plugin "${plugin}" ABSOLUTE)
      list(APPEND flags --plugin "${plugin}")
    endif()
    list(APPEND sources "${plugin}")
  endforeach()
  if(CMAKE_C_COMPILER AND NOT "--cc" IN_LIST ARG_OPTIONS)
    list(APPEND flags --cc "${CMAKE_C_COMPILER}")
  endif()
  set(depfile)
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.20)
    list(APPEND flags --depfile "${folder}/lib${name}.d")
    set(depfile DEPFILE "${folder}/lib${name}.d")
  endif()

  add_custom_command(OUTPUT "${library}" "${folder}/lib${name}.h"
    COMMAND tecc::compile "${model}" --output "${library}" ${flags} ${ARG_OPTIONS}
    DEPENDS "$<TARGET_FILE:tecc::compile>" ${sources}
    ${depfile}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  file(CONFIGURE OUTPUT "${folder}/${name}.h" CONTENT "#include \"lib${name}.h\"\n")

  # NO_SONAME links it as -lname, which keeps the build folder's path out of an installed program.
  add_library(${name}::library SHARED IMPORTED GLOBAL)
  set_target_properties(${name}::library PROPERTIES
    IMPORTED_LOCATION "${library}" IMPORTED_NO_SONAME ON)
  add_library(${name} INTERFACE "${library}")
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE ${name}::library)
endfunction()

cmake_policy(POP)
