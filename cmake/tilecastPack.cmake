# tilecast_add_pack(NAME MANIFESTS FILE... ARCHS TARGET... [TUNING FILE...] [OUTPUT FILE])
#
# Adds the target NAME, part of `all`, which builds a pack. Its TILECAST_PACK_FILE property is the
# pack's path: OUTPUT, or NAME.pack, in the current binary folder. See docs/deployment.md.
function(tilecast_add_pack name)
  cmake_parse_arguments(PARSE_ARGV 1 pack "" OUTPUT "MANIFESTS;ARCHS;TUNING")
  if(pack_UNPARSED_ARGUMENTS OR NOT pack_MANIFESTS OR NOT pack_ARCHS)
    message(FATAL_ERROR
      "tilecast_add_pack got '${ARGV}', but takes NAME MANIFESTS FILE... ARCHS TARGET... "
      "[TUNING FILE...] [OUTPUT FILE]")
  endif()
  if(NOT pack_OUTPUT)
    set(pack_OUTPUT ${name}.pack)
  endif()
  get_filename_component(output "${pack_OUTPUT}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  get_filename_component(folder "${output}" DIRECTORY)

  # The tuning choices that are stored on the building machine are no input that CMake could track.
  set(arguments)
  if(NOT pack_TUNING)
    list(APPEND arguments --no-tuning)
  endif()
  set(inputs)
  foreach(kind MANIFESTS TUNING)
    foreach(file IN LISTS pack_${kind})
      get_filename_component(file "${file}" ABSOLUTE)
      list(APPEND inputs "${file}")
      if(kind STREQUAL "TUNING")
        list(APPEND arguments --tuning)
      endif()
      list(APPEND arguments "${file}")
    endforeach()
  endforeach()
  list(JOIN pack_ARCHS "," archs)

  # A pack-only installation cannot compile, so it needs the command of a full one.
  set(command "$<TARGET_FILE:tilecast::cli>")
  if(TILECAST_COMMAND)
    set(command "${TILECAST_COMMAND}")
  endif()
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND "${command}" pack build ${arguments} --arch "${archs}" -o "${output}"
    DEPENDS ${inputs} "${command}" "$<TARGET_FILE:tilecast::tilecast>"
    COMMENT "Building the kernel pack ${pack_OUTPUT}"
    VERBATIM)
  add_custom_target(${name} ALL DEPENDS "${output}")
  set_target_properties(${name} PROPERTIES TILECAST_PACK_FILE "${output}")
endfunction()
