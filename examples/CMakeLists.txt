# Each example checks its own results, and ctest runs it.
if(EACHWISE_HAS_CUDA)
  add_custom_target(examples)
  foreach(example one_array lists reductions iterators block_sum cuda_tile adamw bias_gelu fp8_cast selected)
    eachwise_add_test_program(example_${example} ${example}.cu)
    add_dependencies(examples example_${example})
  endforeach()
endif()
