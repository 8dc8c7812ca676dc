set(device_folder ${PROJECT_SOURCE_DIR}/include/eachwise/device)
file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS ${device_folder}/*.hpp)
add_custom_command(
  OUTPUT embedded_headers.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${device_folder} -DOUTPUT=embedded_headers.cpp -P
          ${CMAKE_CURRENT_SOURCE_DIR}/gpu/embed_headers.cmake
  DEPENDS ${device_headers} gpu/embed_headers.cmake
  VERBATIM)

# The binding in torch/ is compiled later, on the user's machine.
file(GLOB sources CONFIGURE_DEPENDS *.cpp graph/*.cpp gpu/*.cpp cpu/*.cpp call/*.cpp)
list(FILTER sources EXCLUDE REGEX vector_set)
add_library(eachwise_engine SHARED ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
set_target_properties(eachwise_engine PROPERTIES OUTPUT_NAME eachwise VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(eachwise_engine PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
find_package(Threads REQUIRED)
target_link_libraries(eachwise_engine PUBLIC eachwise::eachwise PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
# Nothing reads errno or the floating-point flags, and keeping them stops loops from being vectorized. Without
# contraction, every instruction set gives the same bits.
set(options -Wall -fno-math-errno -fno-trapping-math -ffp-contract=off -fno-semantic-interposition)
target_compile_options(eachwise_engine PRIVATE ${options})
target_precompile_headers(eachwise_engine PRIVATE <algorithm> <functional> <map> <memory> <optional> <span> <string> <vector>)

function(add_vector_set name bytes)
  add_library(eachwise_${name} OBJECT cpu/vector_set.cpp)
  set_target_properties(eachwise_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(eachwise_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(eachwise_${name} PRIVATE EACHWISE_VECTOR_BYTES=${bytes} EACHWISE_VECTOR_NAME="${name}"
                                                      EACHWISE_VECTOR_SET=vectors_of_${bytes})
  # GCC would join two turns of a fold into one scalar loop.
  target_compile_options(eachwise_${name} PRIVATE ${options} $<$<CXX_COMPILER_ID:GNU>:-fno-loop-unroll-and-jam>)
  target_link_libraries(eachwise_${name} PRIVATE eachwise::eachwise)
  target_link_libraries(eachwise_engine PRIVATE eachwise_${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  add_vector_set(neon 16)
else()
  add_vector_set(portable 16)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_vector_set(avx2 32)
  add_vector_set(avx512 64)
endif()

# What the Python package holds beside its own source: the library, and what the binding is built from.
set(native eachwise/_native)
install(TARGETS eachwise_engine LIBRARY DESTINATION ${native} COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ${native} COMPONENT python)
install(DIRECTORY ./ DESTINATION ${native}/src COMPONENT python FILES_MATCHING REGEX "(\\.hpp|/torch/[a-z_]+\\.cpp)$")

add_executable(vector_set_test EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/cpp/cpu/vector_set_test.cpp)
target_link_libraries(vector_set_test PRIVATE eachwise_engine)
