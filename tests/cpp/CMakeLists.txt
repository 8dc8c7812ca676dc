# The folders mirror those of include/eachwise and src, and calls/ the top-level headers.
# A .cpp test runs on ew::cpu when the host compiler builds it, and on the GPU when nvcc does. A .cu test needs the GPU.

foreach(page README.md docs/cpp.md docs/numerics.md)
  add_test(NAME docs.${page} COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DPAGE=${page}
                                     -P ${CMAKE_CURRENT_SOURCE_DIR}/check_docs.cmake)
endforeach()

set(languages CXX)
if(EACHWISE_HAS_CUDA)
  list(APPEND languages CUDA)
  add_subdirectory(compile)
  add_subdirectory(linking)
endif()

foreach(method find_package FetchContent)
  foreach(language IN LISTS languages)
    add_test(NAME package.${method}.${language}
             COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DMETHOD=${method} -DLANGUAGE=${language}
                     -DCOMPILER=${CMAKE_${language}_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check_package.cmake)
  endforeach()
endforeach()

find_package(GTest QUIET)
if(NOT GTest_FOUND)
  set(missing "GoogleTest was not found, so the unit tests are not built: install it (libgtest-dev), or set GTest_ROOT")
  message(WARNING "${missing}")
  add_test(NAME unit_tests_need_googletest COMMAND ${CMAKE_COMMAND} -E echo "${missing}")
  set_tests_properties(unit_tests_need_googletest PROPERTIES SKIP_REGULAR_EXPRESSION "not found")
  return()
endif()

# The files of a program are compiled as one, since parsing the headers takes longer than most of them do.
function(add_unit_tests name extension)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE includes)
  string(JOIN "" includes ${includes} "#include \"harness/main.hpp\"\n")
  file(CONFIGURE OUTPUT ${name}.${extension} CONTENT "${includes}")
  eachwise_add_test_program(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.${extension})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE GTest::gtest)
endfunction()

set(calls calls/transform_test.cpp calls/transform_each_test.cpp calls/reduce_test.cpp plan/checks_test.cpp)
set(math types/number_test.cpp math/arithmetic_test.cpp math/elementary_test.cpp types/pack_test.cpp)

add_unit_tests(cpu_calls cpp ${calls} kernels/alignment_test.cpp calls/threads_test.cpp)
set(jobs calls/shapes_test.cpp calls/device_sizes_test.cpp)
add_unit_tests(cpu_jobs cpp ${jobs})
add_unit_tests(cpu_math cpp ${math})
add_unit_tests(cpu_plan cpp plan/schedule_test.cpp plan/overlap_test.cpp plan/item_order_test.cpp
               operands/registers_test.cpp)

add_unit_tests(cpu_graph cpp graph/graph_test.cpp graph/passes_test.cpp gpu/source_test.cpp)
file(GLOB graph_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/graph/*.cpp ${PROJECT_SOURCE_DIR}/src/gpu/source.cpp)
target_sources(cpu_graph PRIVATE ${graph_sources})
target_include_directories(cpu_graph PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(cpu_graph PRIVATE -O0 -Wno-missing-field-initializers)

if(EACHWISE_HAS_CUDA)
  add_unit_tests(gpu_calls cu ${calls} kernels/large_test.cu)
  add_unit_tests(gpu_cuda cu operands/iterators_test.cu operands/lambdas_test.cu calls/streams_test.cu
                 calls/threads_test.cpp plan/policy_test.cu)
  add_unit_tests(gpu_types cu types/cuda_types_test.cu)
  add_unit_tests(cpu_types cpp types/cuda_types_test.cu types/short_floats_test.cu)
  target_include_directories(cpu_types SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  # Small enough for compute-sanitizer.
  add_unit_tests(gpu_alignment cu kernels/alignment_test.cpp kernels/kernels_test.cu kernels/fragment_test.cu)
  add_unit_tests(gpu_jobs cu ${jobs} types/short_floats_test.cu)

  if(EACHWISE_LONG_TESTS)
    add_unit_tests(gpu_math cu ${math} kernels/lookup_test.cu)
    # Code for the oldest card emulates most packed instructions. The driver compiles it for the card at hand.
    add_unit_tests(gpu_emulated_packs cu types/pack_test.cpp)
    set_target_properties(gpu_emulated_packs PROPERTIES CUDA_ARCHITECTURES 75-virtual)
    add_unit_tests(gpu_jobs_debug cu ${jobs} types/short_floats_test.cu)
    target_compile_options(gpu_jobs_debug PRIVATE -G)
    add_unit_tests(gpu_alignment_debug cu kernels/alignment_test.cpp)
    target_compile_options(gpu_alignment_debug PRIVATE -G)
  else()
    # `make test-host-compilers` builds it.
    set_target_properties(gpu_types PROPERTIES EXCLUDE_FROM_ALL ON)
    set_tests_properties(gpu_types PROPERTIES DISABLED ON)
  endif()

  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit_programs)
  find_program(EACHWISE_COMPUTE_SANITIZER compute-sanitizer HINTS ${toolkit_programs})
  foreach(tool memcheck racecheck initcheck synccheck)
    foreach(program alignment jobs)
      add_test(NAME sanitizer.${tool}.${program}
               COMMAND ${CMAKE_COMMAND} -DSANITIZER=${EACHWISE_COMPUTE_SANITIZER} -DTOOL=${tool}
                       -DPROGRAM=$<TARGET_FILE:gpu_${program}> -P ${CMAKE_CURRENT_SOURCE_DIR}/run_sanitizer.cmake)
      set_tests_properties(sanitizer.${tool}.${program} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: this test needs"
                                                                   TIMEOUT 600)
    endforeach()
  endforeach()
endif()
