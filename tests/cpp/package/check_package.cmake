# Builds and runs the project in this folder from a temporary one, with eachwise found by METHOD.
function(run)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE failed)
  if(failed)
    file(REMOVE_RECURSE ${work})
    message(FATAL_ERROR "Failed: ${ARGN}")
  endif()
endfunction()

execute_process(COMMAND mktemp -d OUTPUT_VARIABLE work OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(COPY ${CMAKE_CURRENT_LIST_DIR}/CMakeLists.txt ${CMAKE_CURRENT_LIST_DIR}/app.cu DESTINATION ${work}/project)

if(METHOD STREQUAL "find_package")
  run(${CMAKE_COMMAND} -S ${SOURCE} -B ${work}/eachwise)
  run(${CMAKE_COMMAND} --install ${work}/eachwise --prefix ${work}/staged)
  file(RENAME ${work}/staged ${work}/prefix) # the package must not depend on where it was installed
  set(location -DCMAKE_PREFIX_PATH=${work}/prefix)
else()
  set(location -DEACHWISE_SOURCE=${SOURCE})
endif()

run(${CMAKE_COMMAND} -S ${work}/project -B ${work}/build ${location} -DLANGUAGE=${LANGUAGE}
    -DCMAKE_${LANGUAGE}_COMPILER=${COMPILER} -DCMAKE_CUDA_ARCHITECTURES=75 --no-warn-unused-cli)
run(${CMAKE_COMMAND} --build ${work}/build)
run(${work}/build/app)
file(REMOVE_RECURSE ${work})
