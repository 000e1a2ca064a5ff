// `_cpu` has a submodule for each instruction set that this processor runs.
#include "common/bind.h"
#include "common/portable.h"

#define OF(...)
#define OR_NULL
#define SEQREC_CALL(Result, name, ...) Result name(__VA_ARGS__);
namespace seqrec::baseline {
#include "cpu/calls.h"
}
namespace seqrec::avx2 {
#include "cpu/calls.h"
}
namespace seqrec::avx512 {
#include "cpu/calls.h"
}
#undef SEQREC_CALL

#define SEQREC_CALL(Result, name, ...) seqrec::bind(submodule, #name, &isa::name, #__VA_ARGS__);
#define HAS(extension) __builtin_cpu_supports(extension)

PYBIND11_MODULE(_cpu, module) {
  seqrec::bind_declaration(module);
  // Looking up an unset variable in os.environ takes longer than a small kernel does.
  module.def("getenv", [](const char* name) -> const char* { return std::getenv(name); });
  const auto add_submodule = [&](const char* name) {
    auto submodule = module.def_submodule(name);
    submodule.attr("Declaration") = module.attr("Declaration");
    return submodule;
  };
  {
    namespace isa = seqrec::baseline;
    auto submodule = add_submodule("baseline");
#include "cpu/calls.h"
  }
#ifdef SEQREC_X86
  const bool has_avx2 = HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2") && HAS("popcnt");
  if (has_avx2) {
    namespace isa = seqrec::avx2;
    auto submodule = add_submodule("avx2");
#include "cpu/calls.h"
  }
  if (has_avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") &&
      HAS("avx512vnni")) {
    namespace isa = seqrec::avx512;
    auto submodule = add_submodule("avx512");
#include "cpu/calls.h"
  }
#endif
}
