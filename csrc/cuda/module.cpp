#include "common/bind.h"
#include "cuda/api.h"

PYBIND11_MODULE(_cuda, module) {
  seqrec::bind_declaration(module);
  module.attr("version") = seqrec::cuda::version();
  module.def("obstacle", &seqrec::cuda::obstacle);
#define SEQREC_CALL(Result, name, ...) \
  seqrec::bind(module, #name, &seqrec::cuda::name, #__VA_ARGS__);
#include "cuda/calls.h"
}
