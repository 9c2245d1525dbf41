if(NOT TENSIEVE_CUDA)
  return()
endif()
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  # Asked directly, since enable_language fails on an nvcc that is too old for the architectures.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
endif()
# 12.5 brought cudaGetDriverEntryPointByVersion.
if(NOT nvcc_banner MATCHES "release ([0-9.]+)" OR CMAKE_MATCH_1 VERSION_LESS 12.5)
  unset(CMAKE_CUDA_COMPILER CACHE)
  set(missing "nvcc was not found in version 12.5 or later")
  if(NOT TENSIEVE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "${missing}. Install the CUDA toolkit, or set TENSIEVE_CUDA=OFF.")
  endif()
  message(STATUS "${missing}, so the CUDA back end is not built")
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
