#pragma once

#include <gtest/gtest.h>

#include <cstdio>

int main(int argc, char** argv) {  // NOLINT(misc-definitions-in-headers): included once in each program
  testing::InitGoogleTest(&argc, argv);
#if defined(__CUDACC__)
  if (int gpus = 0; cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    std::puts("Skipped: these tests need a GPU.");
    return 77;
  }
#endif
  return RUN_ALL_TESTS();
}
