// The two builds of part.cu.
#pragma once

struct outcome {
  bool has_gpu;
  int right_sums;  ///< of 100
  bool keeps_subnormals;
};

/// For sm_75, which has no dependent launch, with fast math and a default stream for each thread.
extern "C" outcome old_part();
/// For the card at hand, with the default options.
extern "C" outcome new_part();
