set(CMAKE_CUDA_ARCHITECTURES ${TENSIEVE_CUDA_ARCHITECTURES})
enable_language(CUDA)

# The back end's own objects, linked again into the folder `name`, with the wrappers that `source`
# has for the further arguments. The library finds its back ends beside itself, so a test puts a
# copy of it into the same folder.
function(add_wrapped_backend name source)
  add_library(tensieve_cuda_${name} MODULE ${source} $<TARGET_OBJECTS:tensieve_cuda>)
  add_dependencies(tensieve_cuda_${name} tensieve_cuda)
  foreach(function ${ARGN})
    target_link_options(tensieve_cuda_${name} PRIVATE LINKER:--wrap=${function})
  endforeach()
  set_target_properties(tensieve_cuda_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME tensieve-cuda LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name}
    CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
endfunction()

add_wrapped_backend(traced trace.cu __cudaRegisterFunction cudaGetKernel note_regime note_regime_if)
add_test(NAME cuda-regimes
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/regimes.sh $<TARGET_FILE:tensieve-check>
                 $<TARGET_SONAME_FILE:tensieve::tensieve> ${CMAKE_CURRENT_BINARY_DIR}/traced
                 ${PROJECT_SOURCE_DIR}/backends/cuda)
set_tests_properties(cuda-regimes PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RUN_SERIAL ON)

add_wrapped_backend(no_pools no_pools.cu cudaDeviceGetAttribute cudaMemPoolCreate)
add_test(NAME cuda-without-pools
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/no_pools.sh $<TARGET_FILE:tensieve-check>
                 $<TARGET_SONAME_FILE:tensieve::tensieve> ${CMAKE_CURRENT_BINARY_DIR}/no_pools)
set_tests_properties(cuda-without-pools PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
