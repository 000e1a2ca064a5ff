// The runtime calls that the kernels need. runtime.cpp implements them with CUDA, and
// emulation/runtime.cpp on the host.
#pragma once

#include "common/portable.h"

namespace seqrec::cuda {

struct Limits {
  int64_t multiprocessors;
  int64_t shared_bytes;   // the most that a block can have
  int64_t scratch_bytes;  // beyond which a call works in rounds
};

// Of the current device.
Limits limits();

struct Grid {
  int64_t x;
  int64_t y = 1;
  int64_t z = 1;
};

struct Launch {
  Grid grid;
  int threads;
  int64_t shared_bytes;
  void* stream;
};

// Queues a kernel that takes one argument, which is copied before this returns.
void enqueue(const void* kernel, void* argument, const Launch& launch);

}  // namespace seqrec::cuda
