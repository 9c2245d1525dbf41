if(NOT TENSIEVE_CUDA)
  return()
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)
  if(NOT TENSIEVE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "nvcc was not found. Install the CUDA toolkit, or set TENSIEVE_CUDA=OFF.")
  endif()
  message(STATUS "nvcc was not found, so the CUDA back end is not built")
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES ${TENSIEVE_CUDA_ARCHITECTURES})
enable_language(CUDA)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cu)
add_library(tensieve_cuda MODULE ${sources})
target_include_directories(tensieve_cuda PRIVATE .)
target_link_libraries(tensieve_cuda PRIVATE tensieve_headers)
# As in C, a multiply-add is fused only where the source says so.
target_compile_options(tensieve_cuda PRIVATE --fmad=false --expt-relaxed-constexpr
                       -Xcompiler=-Wall,-Wextra)
# A framework in the same process has a CUDA runtime and a CUB of its own.
target_link_options(tensieve_cuda PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tensieve_cuda PROPERTIES
  PREFIX "" OUTPUT_NAME tensieve-cuda CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static
  CUDA_VISIBILITY_PRESET hidden)
install(TARGETS tensieve_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR})
