# Machine code for sm_80 also runs on sm_86 and sm_89. Newer cards compile the PTX of sm_90.
set(usual_architectures "75-real;80-real;90")
set(SEQREC_CUDA_ARCHITECTURES "${usual_architectures}" CACHE STRING "The GPUs to build for")

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
pybind11_add_module(_cuda module.cpp runtime.cpp ${kernel_sources})
set_target_properties(_cuda PROPERTIES
  CUDA_ARCHITECTURES "${SEQREC_CUDA_ARCHITECTURES}"
  CUDA_RUNTIME_LIBRARY Static
  CUDA_STANDARD 17
  CUDA_STANDARD_REQUIRED ON)
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
if(LINUX)
  # torch has a CUDA runtime of its own, whose symbols must not mix with this one's.
  target_link_options(_cuda PRIVATE LINKER:--exclude-libs,ALL)
endif()

# With the release and the GPUs that the kernels are tested on, a register spill fails the build.
set(ptxas_flags --warn-on-spills,--warn-on-local-memory-usage)
if(CMAKE_CUDA_COMPILER_VERSION MATCHES "^13\\.0\\."
   AND SEQREC_CUDA_ARCHITECTURES STREQUAL usual_architectures)
  string(APPEND ptxas_flags ,--warning-as-error)
endif()
target_compile_options(_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;-Xptxas=${ptxas_flags}>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

# The install step builds it, so that a toolkit that cannot compile it does not fail the build.
set_target_properties(_cuda PROPERTIES EXCLUDE_FROM_ALL ON)
install(CODE "
  execute_process(
    COMMAND \"${CMAKE_COMMAND}\" --build \"${CMAKE_BINARY_DIR}\" --target _cuda
    RESULT_VARIABLE failed)
  if(failed)
    message(WARNING \"The CUDA kernels did not compile: GPUs will run the PyTorch kernels.\")
  endif()")
install(PROGRAMS $<TARGET_FILE:_cuda> DESTINATION seqrec_cli/kernels OPTIONAL)
