// What every kernel builds on. Threads synchronise only at `__syncthreads` and in integer atomics,
// and all shared memory is dynamic: the host emulation supports no more than that.
#pragma once

#include "common/portable.h"
#include "cuda/runtime.h"

#ifdef __CUDACC__
#define SEQREC_DEVICE __device__ __forceinline__
#define SEQREC_UNROLL _Pragma("unroll")
#define SEQREC_UNROLL_BY_4 _Pragma("unroll 4")
#define SEQREC_KEEP_ROLLED _Pragma("unroll 1")
#else
#include "cuda/emulation/device.h"
#endif

namespace seqrec::cuda {

#ifdef __CUDACC__
template <class T>
SEQREC_DEVICE T* shared_memory() {
  extern __shared__ float4 memory[];
  return reinterpret_cast<T*>(memory);
}

template <class Argument>
void run(void (*kernel)(Argument), const Launch& launch, Argument argument) {
  enqueue(reinterpret_cast<const void*>(kernel), &argument, launch);
}
#endif

template <class T>
SEQREC_INLINE T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
SEQREC_INLINE T most(T a, T b) {
  return a < b ? b : a;
}

// The index of this thread among all those of a one-dimensional grid.
SEQREC_DEVICE int64_t thread_in_grid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

SEQREC_DEVICE const float4& quad_at(const float* address) {
  return *reinterpret_cast<const float4*>(address);
}

// Every inner product adds its terms in this order, so equal inputs give equal bits everywhere.
SEQREC_DEVICE float add_products(float sum, const float4& a, const float4& b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// Hands out the parts of a call's scratch memory. Over a null base it only adds up their sizes.
class Scratch {
 public:
  explicit Scratch(char* base) : base_(reinterpret_cast<std::uintptr_t>(base)) {}

  template <class T>
  T* take(int64_t count) {
    const std::uintptr_t address = base_ + bytes_;
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), 256);
    return reinterpret_cast<T*>(address);
  }

  bool is_measuring() const { return base_ == 0; }
  int64_t bytes() const { return most<int64_t>(bytes_, 1); }

 private:
  std::uintptr_t base_;
  int64_t bytes_ = 0;
};

}  // namespace seqrec::cuda
