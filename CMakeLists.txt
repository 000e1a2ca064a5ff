cmake_minimum_required(VERSION 3.25)
project(seqrec LANGUAGES NONE)

option(SEQREC_CUDA "Build the CUDA kernels where nvcc is found" ON)
option(SEQREC_SANITIZE "Build the CPU kernels with AddressSanitizer and UBSan" OFF)

# Enables a language if its compiler works. One that was missing is looked for again on each run.
include(CheckLanguage)
macro(enable_if_working language variable)
  if(NOT ${language}_COMPILER_WORKED)
    # check_language would trust a compiler that -D names, and tries one from the environment.
    if(CMAKE_${language}_COMPILER)
      set(ENV{${variable}} "${CMAKE_${language}_COMPILER}")
    endif()
    unset(CMAKE_${language}_COMPILER CACHE)
    check_language(${language})
  endif()
  if(CMAKE_${language}_COMPILER)
    enable_language(${language})
    set(${language}_COMPILER_WORKED ON CACHE INTERNAL "")
  endif()
endmacro()

enable_if_working(CXX CXX)
find_package(Python COMPONENTS Interpreter Development.Module)
# The kernels use the vector types of GCC and Clang.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR NOT Python_FOUND)
  message(WARNING "No GCC or Clang, or no Python headers: seqrec will run its PyTorch kernels.")
  return()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could move code from one instruction set's objects into another's.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(pybind11 CONFIG REQUIRED)
include_directories(csrc)

add_subdirectory(csrc/cpu)

if(SEQREC_CUDA)
  enable_if_working(CUDA CUDACXX)
  # Older releases lack C++17.
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 11)
    add_subdirectory(csrc/cuda)
  endif()
endif()
