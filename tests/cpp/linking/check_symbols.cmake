# Nothing of the library that a linker may take from another file can depend on how this file was built.

# nvcc does not make an unnamed namespace local, but names it after its file. The two objects' names must differ.
foreach(file IN LISTS OBJECTS)
  execute_process(COMMAND nm --defined-only ${file} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "8eachwise6detail[0-9]+_GLOBAL__N_[A-Za-z0-9_]*10check_cuda" name "${symbols}")
  if(NOT name OR name STREQUAL earlier_name)
    message(SEND_ERROR "${file} has no namespace of its own")
  endif()
  set(earlier_name "${name}")
endforeach()

# By name, in objects and libraries: no kernel or launcher, no math, and no loop over elements.
foreach(file IN LISTS OBJECTS LIBRARIES)
  execute_process(COMMAND nm --demangle --defined-only --extern-only ${file} OUTPUT_VARIABLE symbols
                  COMMAND_ERROR_IS_FATAL ANY)
  set(private "[a-z]+_kernels?|runtime_launcher|[a-z_]+_archs?|(gpu|host|run)_(transform|reduce)|transform[a-z_]*")
  if(symbols MATCHES "eachwise::(detail::)?((${private})[^a-z_]|libm::|[a-z0-9]+_op::)[^\n]*")
    message(SEND_ERROR "${file} shares ${CMAKE_MATCH_0}")
  endif()
endforeach()

# By what it refers to: a function that may be shared has a section of its own, which must reach neither the CUDA
# runtime nor the file's private code and data.
foreach(file IN LISTS OBJECTS)
  execute_process(COMMAND readelf --relocs --wide ${file} OUTPUT_VARIABLE relocations COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "Relocation section " ";" sections "${relocations}")
  list(FILTER sections INCLUDE REGEX "^'.rela.text._Z+N[A-Z]*8eachwise")
  list(FILTER sections EXCLUDE REGEX "^[^ ]*_GLOBAL__N_")
  if(NOT sections)
    message(SEND_ERROR "${file} has no shared function at all, so this test sees nothing")
  endif()
  foreach(section IN LISTS sections)
    if(section MATCHES "^'.rela.text.([^']*)'.* (_*cuda[A-Za-z_]*|.text|.bss) [-+]")
      message(SEND_ERROR "${file} shares ${CMAKE_MATCH_1}, which refers to ${CMAKE_MATCH_2}")
    endif()
  endforeach()
endforeach()
