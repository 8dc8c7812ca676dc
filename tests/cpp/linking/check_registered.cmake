# nvcc registers the kernels that the device's pass instantiated. If the host's compiler deduces another type
# somewhere, it names a kernel that is not among them, and the call fails on a GPU.
execute_process(COMMAND nm ${PROGRAM} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " _ZN8eachwise6detailL?[0-9]+[a-z]+_kernelI[^.\n]*\n" named "${symbols}")
string(REGEX MATCHALL "[0-9]__device_stub__ZN8eachwise6detail[^.\n]*\n" registered "${symbols}")
list(FILTER registered EXCLUDE REGEX "__f\n")
list(LENGTH named named)
list(LENGTH registered registered)
if(named EQUAL 0 OR NOT named EQUAL registered)
  message(FATAL_ERROR "The host names ${named} kernels, but ${registered} are registered")
endif()
