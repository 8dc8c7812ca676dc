# nvcc registers the kernels that the device's pass instantiated. If the host's compiler deduces another type
# somewhere, it names a kernel that is not among them, and the call fails on a GPU.
function(count_kernels result)
  execute_process(COMMAND ${ARGN} ${PROGRAM} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[ \n]_ZN8eachwise6detailL?[0-9]+[a-z]+_kernelI[A-Za-z0-9_]*" kernels "${symbols}")
  list(REMOVE_DUPLICATES kernels)
  list(LENGTH kernels count)
  set(${result} ${count} PARENT_SCOPE)
endfunction()

count_kernels(on_host nm)
count_kernels(on_device strings --data)  # the names under which the kernels are registered
if(on_host EQUAL 0 OR NOT on_host EQUAL on_device)
  message(FATAL_ERROR "The host names ${on_host} kernels, but the device has ${on_device}")
endif()
