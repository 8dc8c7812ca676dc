# Some misuse shows only to the host's compiler.
execute_process(COMMAND ${COMPILER} -D${CASE} -c -o ${CASE}.o ${CMAKE_CURRENT_LIST_DIR}/misuse.cu
                RESULT_VARIABLE failed OUTPUT_VARIABLE said ERROR_VARIABLE said)
if(NOT failed)
  message(FATAL_ERROR "${CASE} compiled:\n${said}")
endif()

string(FIND "${said}" "${SENTENCE}" position)
if(position EQUAL -1)
  message(FATAL_ERROR "The errors do not say \"${SENTENCE}\":\n${said}")
endif()

string(SUBSTRING "${said}" 0 ${position} before)
string(REGEX MATCHALL ": error" errors "${before}")
list(LENGTH errors rank)
if(rank GREATER 2)
  message(FATAL_ERROR "\"${SENTENCE}\" comes only with error ${rank}:\n${said}")
endif()
