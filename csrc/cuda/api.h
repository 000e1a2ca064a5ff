// What `_cuda` provides.
#pragma once

#include <string>

#include "common/portable.h"

namespace seqrec::cuda {

#define OF(...)
#define OR_NULL
#define SEQREC_CALL(Result, name, ...) Result name(__VA_ARGS__);
#include "cuda/calls.h"
#undef SEQREC_CALL
#undef OR_NULL
#undef OF

// The CUDA release that the kernels were built with.
std::string version();

// Why the current device cannot run them, or nothing if it can.
std::string obstacle();

}  // namespace seqrec::cuda
