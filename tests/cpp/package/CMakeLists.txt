# A user's project. check_package.cmake copies it out of the checkout, and builds it.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES ${LANGUAGE})

if(EACHWISE_SOURCE)
  include(FetchContent)
  FetchContent_Declare(eachwise SOURCE_DIR ${EACHWISE_SOURCE})
  FetchContent_MakeAvailable(eachwise)
else()
  find_package(eachwise 0.1 REQUIRED)
endif()

add_executable(app app.cu)
target_link_libraries(app PRIVATE eachwise::eachwise)
set_source_files_properties(app.cu PROPERTIES LANGUAGE ${LANGUAGE})
