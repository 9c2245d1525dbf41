set(CMAKE_CUDA_ARCHITECTURES ${TENSIEVE_CUDA_ARCHITECTURES})
enable_language(CUDA)

# The back end's own objects, linked again with a tracer. The library finds its back ends beside
# itself, so a copy of it goes into the same folder.
set(traced ${CMAKE_CURRENT_BINARY_DIR}/traced)
add_library(tensieve_cuda_traced MODULE trace.cu $<TARGET_OBJECTS:tensieve_cuda>)
add_dependencies(tensieve_cuda_traced tensieve_cuda)
foreach(function __cudaRegisterFunction cudaGetKernel cudaLaunchCooperativeKernel
                 note_regime note_regime_if)
  target_link_options(tensieve_cuda_traced PRIVATE LINKER:--wrap=${function})
endforeach()
set_target_properties(tensieve_cuda_traced PROPERTIES
  PREFIX "" OUTPUT_NAME tensieve-cuda LIBRARY_OUTPUT_DIRECTORY ${traced} CUDA_STANDARD 17
  CUDA_RUNTIME_LIBRARY Static)

add_test(NAME cuda-regimes
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/regimes.sh $<TARGET_FILE:tensieve-check>
                 $<TARGET_SONAME_FILE:tensieve::tensieve> ${traced} ${PROJECT_SOURCE_DIR}/backends/cuda)
set_tests_properties(cuda-regimes PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RUN_SERIAL ON)
