# Tests that read what the compilers say and write. None needs a GPU.
set(include_flag -I${PROJECT_SOURCE_DIR}/include)
set(nvcc ${CMAKE_CUDA_COMPILER} -std=c++20 --extended-lambda ${include_flag})
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND nvcc -ccbin ${CMAKE_CUDA_HOST_COMPILER})
endif()

# The case of misuse.cu must fail to compile, and say so within the first two errors.
function(add_misuse_test case sentence)
  add_test(NAME misuse.${case}
           COMMAND ${CMAKE_COMMAND} "-DCOMPILER=${nvcc}" -DCASE=${case} "-DSENTENCE=${sentence}"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/expect_failure.cmake)
  if(NOT EACHWISE_LONG_TESTS AND NOT case MATCHES "^(too_few|device_lambda|host_functor|packed_branch|const_|reducer_)")
    set_tests_properties(misuse.${case} PROPERTIES DISABLED ON)
  endif()
endfunction()

set(two_at_once "a functor in ew::packed works on two values at once")
set(host_only "calling a __host__ function")
add_misuse_test(too_few_parameters "the functor cannot be called with one element of each input")
add_misuse_test(wrong_parameter_type "the functor cannot be called with one element of each input")
add_misuse_test(too_few_results "must return one result for each output")
add_misuse_test(too_many_results "must return one result for each output")
add_misuse_test(no_result "but returns nothing")
add_misuse_test(wrong_result_type "does not convert to the output's element type")
add_misuse_test(packed_float_parameter ${two_at_once})
add_misuse_test(packed_half_parameter ${two_at_once})
add_misuse_test(packed_branch ${two_at_once})
add_misuse_test(packed_overloaded_function ${two_at_once})
add_misuse_test(packed_missing_operator ${two_at_once})
add_misuse_test(packed_function_template in_ew_packed_write_only_operators_and_ew_functions)
add_misuse_test(device_lambda_on_cpu "ew::cpu cannot call a __device__ lambda")
add_misuse_test(device_reducer_on_cpu "ew::cpu cannot call a __device__ lambda")
add_misuse_test(host_functor_on_gpu ${host_only})
add_misuse_test(host_reducer_on_gpu ${host_only})
add_misuse_test(host_finish_on_gpu ${host_only})
add_misuse_test(host_operator_on_gpu ${host_only})
add_misuse_test(host_constructor_on_gpu ${host_only})
add_misuse_test(reducer_without_identity "a reducer is ew::add")
add_misuse_test(floats_in_an_integer_sum "cannot accumulate in an integer")
add_misuse_test(const_output "an output cannot be a pointer to const")
add_misuse_test(function_name "a function's name is not a functor")
add_misuse_test(function_name_as_map "a function's name is not a functor")
add_misuse_test(function_name_as_reducer "a function's name is not a functor")
add_misuse_test(magnitude_of_a_vector "this built-in function is not defined for these types")
add_misuse_test(norm_of_structs "this type is not a number")
add_misuse_test(sum_of_pairs "this type is not a number")
add_misuse_test(fragment_of_structs "this built-in function is not defined for these types")
add_misuse_test(fp8_in_an_integer_sum "cannot accumulate in an integer")
add_misuse_test(iterator_with_deduced_type "name its functor's return type")

# These may be right, so they compile, with a warning.
function(add_warning_test case sentence)
  add_test(NAME warning.${case}
           COMMAND ${CMAKE_COMMAND} "-DCOMPILER=${nvcc}" -DCASE=${case} "-DSENTENCE=${sentence}"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/expect_warning.cmake)
endfunction()

add_warning_test(reference_parameter "arguments are copies")
add_warning_test(generic_reference_parameter "arguments are copies")
add_warning_test(function_pointer "cannot call a function's address")

list(TRANSFORM CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES PREPEND -I OUTPUT_VARIABLE toolkit_flags)
add_test(NAME misuse.types
         COMMAND ${CMAKE_COMMAND} "-DCOMPILER=${CMAKE_CXX_COMPILER};-std=c++20;${include_flag};${toolkit_flags}"
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/check_refusals.cmake)
add_test(NAME misuse.cxx17.nvcc COMMAND ${CMAKE_COMMAND} "-DCOMPILER=${CMAKE_CUDA_COMPILER};${include_flag}"
                                        -DFILE=cxx17.cu -P ${CMAKE_CURRENT_SOURCE_DIR}/check_standard.cmake)
add_test(NAME misuse.cxx17.host COMMAND ${CMAKE_COMMAND} "-DCOMPILER=${CMAKE_CXX_COMPILER};${include_flag}"
                                        -DFILE=cxx17.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/check_standard.cmake)

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-arch OUTPUT_VARIABLE known_architectures)
foreach(arch 75 80 90 100 120)
  if(known_architectures MATCHES "compute_${arch}\n")
    add_test(NAME ptx.sm_${arch}
             COMMAND ${CMAKE_COMMAND} "-DCOMPILER=${nvcc}" -DARCH=${arch} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_ptx.cmake)
  else()
    message(STATUS "eachwise: this nvcc has no sm_${arch}, so its PTX is not checked")
  endif()
endforeach()
