# A test or an example: built with warnings on and run by ctest. One that finds no GPU exits with 77, and shows as skipped.
option(EACHWISE_WARNINGS_AS_ERRORS "Fail the build of tests and examples on a warning" OFF)

function(eachwise_add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE eachwise::eachwise)
  set_target_properties(${name} PROPERTIES CXX_EXTENSIONS OFF COMPILE_WARNING_AS_ERROR ${EACHWISE_WARNINGS_AS_ERRORS})
  # Host code at -O1 builds in half the time. nvcc optimizes device code whatever this says.
  target_compile_options(${name} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-O1 -Wall -Wextra -Wshadow -Wpedantic>
    $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O1,-Wall,-Wextra>)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()
