set(device_folder ${PROJECT_SOURCE_DIR}/include/eachwise/device)
file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS ${device_folder}/*.hpp)
add_custom_command(
  OUTPUT embedded_headers.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${device_folder} -DOUTPUT=embedded_headers.cpp -P
          ${CMAKE_CURRENT_SOURCE_DIR}/embed_headers.cmake
  DEPENDS ${device_headers} embed_headers.cmake
  VERBATIM)

add_library(
  eachwise_engine SHARED
  cpu_evaluator.cpp
  cpu_loops.cpp
  driver.cpp
  graph.cpp
  host_values.cpp
  kernel_cache.cpp
  nvrtc.cpp
  pass_runner.cpp
  passes.cpp
  program.cpp
  reducers.cpp
  settings.cpp
  source.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
set_target_properties(eachwise_engine PROPERTIES OUTPUT_NAME eachwise VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(eachwise_engine PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
find_package(Threads REQUIRED)
target_link_libraries(eachwise_engine PUBLIC eachwise::eachwise PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
# Nothing reads errno or the floating-point flags, and keeping them stops loops from being vectorized.
target_compile_options(eachwise_engine PRIVATE -Wall -fno-math-errno -fno-trapping-math)

# What the Python package holds beside its own source: the library, and the headers that the binding is built from.
set(native eachwise/_native)
install(TARGETS eachwise_engine LIBRARY DESTINATION ${native} COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ${native} COMPONENT python)
install(FILES context.hpp dtype.hpp graph.hpp kernel_cache.hpp nvrtc.hpp ops.hpp program.hpp settings.hpp
        DESTINATION ${native}/engine COMPONENT python)
