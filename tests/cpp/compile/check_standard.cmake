# Under C++17, the header gives one error, which names the option to pass.
file(WRITE ${FILE} "#include <eachwise/eachwise.cuh>\n")
execute_process(COMMAND ${COMPILER} -std=c++17 -c ${FILE} OUTPUT_VARIABLE said ERROR_VARIABLE said)
string(REGEX MATCHALL ": error" errors "${said}")
if(NOT errors STREQUAL ": error" OR NOT said MATCHES "compile with -std=c\\+\\+20")
  message(FATAL_ERROR "Expected one #error, but got:\n${said}")
endif()
