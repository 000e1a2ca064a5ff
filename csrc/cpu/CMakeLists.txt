add_compile_options(-Wall -Wextra -Wno-psabi -fno-math-errno -ffp-contract=fast)
if(SEQREC_SANITIZE)
  add_compile_options(-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# On Linux, libgomp is the pool that torch has already loaded. Elsewhere a second OpenMP runtime
# would clash with torch's, so the kernels run on one thread.
if(LINUX AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  find_package(OpenMP COMPONENTS CXX)
endif()
if(OpenMP_CXX_FOUND)
  link_libraries(OpenMP::OpenMP_CXX)
else()
  add_compile_options(-Wno-unknown-pragmas)
endif()

pybind11_add_module(_cpu module.cpp)
install(TARGETS _cpu DESTINATION seqrec_cli/kernels)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)

function(add_instruction_set name)
  add_library(${name} OBJECT ${kernel_sources})
  target_compile_definitions(${name} PRIVATE SEQREC_ISA=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(_cpu PRIVATE ${name})
endfunction()

# Oldest first: the linker keeps the first copy of each standard library template, and that copy
# must run wherever any of its callers does.
add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2 -mpopcnt)
  add_instruction_set(avx2 ${avx2_flags})
  add_instruction_set(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  target_compile_definitions(_cpu PRIVATE SEQREC_X86)
endif()
