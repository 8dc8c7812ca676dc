# Nothing of the library that a linker may take from another file can depend on how this file was built.

# By name, in objects and libraries: no kernel or launcher, no math, and no loop over elements.
foreach(file IN LISTS OBJECTS LIBRARIES)
  execute_process(COMMAND nm --demangle --defined-only --extern-only ${file} OUTPUT_VARIABLE symbols
                  COMMAND_ERROR_IS_FATAL ANY)
  set(private "[a-z]+_kernels?|runtime_launcher|[a-z_]+_archs?|(gpu|host|run)_(transform|reduce)|transform[a-z_]*")
  if(symbols MATCHES "[^\n]*eachwise::(detail::)?((${private})[^a-z_]|libm::|[a-z0-9]+_op::)[^\n]*")
    message(SEND_ERROR "${file} shares ${CMAKE_MATCH_0}")
  endif()
endforeach()

# By what it refers to: a function that may be shared has a section of its own, which must reach neither the CUDA
# runtime nor the file's private code and data.
foreach(file IN LISTS OBJECTS)
  execute_process(COMMAND readelf --relocs --wide ${file} OUTPUT_VARIABLE relocations COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "Relocation section " ";" sections "${relocations}")
  list(FILTER sections INCLUDE REGEX "^'.rela.text._Z+N[A-Z]*8eachwise")
  if(NOT sections)
    message(SEND_ERROR "${file} has no shared function at all, so this test sees nothing")
  endif()
  foreach(section IN LISTS sections)
    if(section MATCHES "^'.rela.text.([^']*)'.* (_*cuda[A-Za-z_]*|.text|.bss) [-+]")
      message(SEND_ERROR "${file} shares ${CMAKE_MATCH_1}, which refers to ${CMAKE_MATCH_2}")
    endif()
  endforeach()
endforeach()
