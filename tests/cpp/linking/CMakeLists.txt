# One program from two files that were built differently, as objects and as shared libraries, in both orders.
foreach(part old new)
  add_library(${part}_object OBJECT part.cu)
  target_link_libraries(${part}_object PRIVATE eachwise::eachwise)
  target_compile_definitions(${part}_object PRIVATE PART=${part}_part)
  # Without optimization, every inline function leaves a copy for the linker.
  target_compile_options(${part}_object PRIVATE -Xcompiler=-O0)
  set_target_properties(${part}_object PROPERTIES POSITION_INDEPENDENT_CODE ON)
  add_library(${part}_library SHARED)
  target_link_libraries(${part}_library PRIVATE ${part}_object)
endforeach()
set_target_properties(old_object PROPERTIES CUDA_ARCHITECTURES 75)
target_compile_options(old_object PRIVATE --use_fast_math --default-stream=per-thread)

foreach(kind object library)
  eachwise_add_test_program(linking_old_${kind}_first main.cpp)
  target_link_libraries(linking_old_${kind}_first PRIVATE old_${kind} new_${kind})
  eachwise_add_test_program(linking_new_${kind}_first main.cpp)
  target_link_libraries(linking_new_${kind}_first PRIVATE new_${kind} old_${kind})
endforeach()

add_test(NAME linking.symbols
         COMMAND ${CMAKE_COMMAND} "-DOBJECTS=$<TARGET_OBJECTS:old_object>;$<TARGET_OBJECTS:new_object>"
                 "-DLIBRARIES=$<TARGET_FILE:old_library>;$<TARGET_FILE:new_library>"
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)

foreach(example one_array lists reductions iterators adamw bias_gelu selected)
  add_test(NAME linking.registered.${example} COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:example_${example}>
                                                      -P ${CMAKE_CURRENT_SOURCE_DIR}/check_registered.cmake)
endforeach()
