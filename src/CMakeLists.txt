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
add_library(eachwise_engine SHARED ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
set_target_properties(eachwise_engine PROPERTIES OUTPUT_NAME eachwise VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(eachwise_engine PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
find_package(Threads REQUIRED)
target_link_libraries(eachwise_engine PUBLIC eachwise::eachwise PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
# Nothing reads errno or the floating-point flags, and keeping them stops loops from being vectorized.
target_compile_options(eachwise_engine PRIVATE -Wall -fno-math-errno -fno-trapping-math -fno-semantic-interposition)

# What the Python package holds beside its own source: the library, and what the binding is built from.
set(native eachwise/_native)
install(TARGETS eachwise_engine LIBRARY DESTINATION ${native} COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ${native} COMPONENT python)
install(DIRECTORY ./ DESTINATION ${native}/src COMPONENT python FILES_MATCHING REGEX "(\\.hpp|/torch/[a-z_]+\\.cpp)$")
