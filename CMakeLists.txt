cmake_minimum_required(VERSION 3.25)
project(eachwise VERSION 0.1.0 LANGUAGES CXX)

option(EACHWISE_BUILD_LIBRARY "Build libeachwise, which the Python package needs" OFF)

add_library(eachwise INTERFACE)
add_library(eachwise::eachwise ALIAS eachwise)
target_include_directories(eachwise INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(eachwise INTERFACE cxx_std_20)

if(EACHWISE_BUILD_LIBRARY)
  add_subdirectory(src)
endif()
