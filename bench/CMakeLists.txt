find_package(CUDAToolkit REQUIRED)

set(EACHWISE_BENCH_CCCL "" CACHE PATH "A second CCCL to time beside the toolkit's: the folder that holds cub/")
option(EACHWISE_BENCH_SWEEP "Compile every variant of each kernel, which --sweep needs" OFF)

set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
set(rows_with_cub activations babelstream binary clamp copy_fill irregular reductions)
set(rows ${rows_with_cub} lists packed unary)
foreach(list IN ITEMS rows rows_with_cub)
  list(TRANSFORM ${list} REPLACE "(.+)" "rows/\\1.cu")
endforeach()

add_executable(eachwise_bench main.cpp catalog.cpp check.cu long_lists.cu operand_sets.cu options.cpp report.cpp
                              timing.cpp workloads.cpp ${rows})
target_link_libraries(eachwise_bench PRIVATE eachwise::eachwise CUDA::cudart)
target_compile_definitions(
  eachwise_bench PRIVATE $<$<BOOL:${EACHWISE_BENCH_SWEEP}>:BENCH_SWEEP>
                         BENCH_MODEL_SHAPES="${PROJECT_SOURCE_DIR}/python/eachwise/_bench/model_shapes.json")
# Nothing refers to the CUB libraries: they add their rows as they are loaded.
target_link_options(eachwise_bench PRIVATE LINKER:--no-as-needed)

# CUB is compiled in the same way with and without EACHWISE_ENABLE_TILE.
add_library(eachwise_without_tile INTERFACE)
target_include_directories(eachwise_without_tile INTERFACE ${PROJECT_SOURCE_DIR}/include)
block()
  set(EACHWISE_ENABLE_TILE OFF)
  eachwise_require_language(eachwise_without_tile)
endblock()

# Two versions of CCCL define the same names, so each is hidden in a shared library of its own.
function(add_cub name)
  add_library(${name} SHARED ${rows_with_cub})
  set_target_properties(${name} PROPERTIES CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_definitions(${name} PRIVATE BENCH_CUB)
  target_include_directories(${name} BEFORE PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE eachwise_without_tile)
  target_link_libraries(eachwise_bench PRIVATE ${name})
endfunction()

add_cub(eachwise_bench_toolkit_cub)
if(EACHWISE_BENCH_CCCL)
  add_cub(eachwise_bench_second_cub ${EACHWISE_BENCH_CCCL})
endif()

add_executable(eachwise_jobs jobs.cu report.cpp timing.cpp)
target_link_libraries(eachwise_jobs PRIVATE eachwise_without_tile CUDA::cudart)

add_subdirectory(study)

add_executable(eachwise_cpu_loops cpu_loops.cpp)
target_link_libraries(eachwise_cpu_loops PRIVATE eachwise::eachwise)
