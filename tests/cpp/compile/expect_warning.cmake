execute_process(COMMAND ${COMPILER} -D${CASE} -c -o ${CASE}.o ${CMAKE_CURRENT_LIST_DIR}/misuse.cu
                RESULT_VARIABLE failed OUTPUT_VARIABLE said ERROR_VARIABLE said)
if(failed OR NOT said MATCHES "warning[^\n]*${SENTENCE}")
  message(FATAL_ERROR "${CASE} must compile, and warn \"${SENTENCE}\":\n${said}")
endif()
