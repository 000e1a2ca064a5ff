// The AUGRU cell and its derivatives, for T a float or a vector of floats.
//
//   reset, update = sigmoid(input + U previous)
//   candidate     = tanh(input + U (reset * previous))
//   state         = previous + attention * update * (candidate - previous)
#pragma once

#include "common/portable.h"

namespace seqrec::cell {

template <class T>
SEQREC_INLINE T gate(T sum) {
  return 1.0f / (1.0f + Exp<T>::of(-sum));
}

template <class T>
SEQREC_INLINE T candidate(T sum) {
  return 1.0f - 2.0f / (1.0f + Exp<T>::of(sum + sum));
}

template <class T>
SEQREC_INLINE T state(T previous, T update, T candidate, float attention) {
  return previous + attention * update * (candidate - previous);
}

template <class T>
struct StateGradients {
  T update_sum;     // before the sigmoid
  T candidate_sum;  // before the tanh
  T previous;       // the direct path only
  T attention;      // to be summed over the width
};

template <class T>
SEQREC_INLINE StateGradients<T> state_backward(T grad_state, T previous, T update, T candidate,
                                               float attention) {
  const T share = attention * update;
  const T grad_share = grad_state * (candidate - previous);
  return {grad_share * share * (1.0f - update), grad_state * share * (1.0f - candidate * candidate),
          grad_state * (1.0f - share), grad_share * update};
}

template <class T>
struct ResetGradients {
  T reset_sum;  // before the sigmoid
  T previous;   // the path through reset * previous only
};

// grad_product is the gradient of reset * previous.
template <class T>
SEQREC_INLINE ResetGradients<T> reset_backward(T grad_product, T previous, T reset) {
  return {grad_product * previous * reset * (1.0f - reset), grad_product * reset};
}

}  // namespace seqrec::cell
