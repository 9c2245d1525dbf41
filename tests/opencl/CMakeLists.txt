if(NOT TARGET tensieve_opencl)
  add_test(NAME opencl COMMAND ${CMAKE_COMMAND} -E echo "skipped: the OpenCL back end is not built")
  set_tests_properties(opencl PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

find_package(OpenCL REQUIRED)
add_executable(opencl_on_device on_device.c)
add_executable(opencl_test_queues test_queues.c)
add_executable(opencl_test_no_double test_no_double.c)
add_executable(opencl_test_subnormals test_subnormals.c)
add_executable(opencl_queue ${PROJECT_SOURCE_DIR}/examples/opencl_queue.c)
foreach(name on_device test_queues test_no_double test_subnormals queue)
  target_compile_definitions(opencl_${name} PRIVATE _GNU_SOURCE CL_TARGET_OPENCL_VERSION=120)
  target_link_libraries(opencl_${name} PRIVATE tensieve::tensieve OpenCL::OpenCL Threads::Threads)
  add_dependencies(opencl_${name} tensieve_opencl)
endforeach()

# PoCL then compiles each kernel once, and plainly.
set(pocl POCL_WORK_GROUP_SPECIALIZATION=0 POCL_WORK_GROUP_METHOD=loops
         POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernels)
foreach(type cpu gpu)
  add_test(NAME check-opencl-${type}
           COMMAND opencl_on_device ${type} $<TARGET_FILE:tensieve-check> --complete)
  add_test(NAME opencl.queues-${type}
           COMMAND opencl_on_device ${type} $<TARGET_FILE:opencl_test_queues>)
  set_tests_properties(check-opencl-${type} opencl.queues-${type} PROPERTIES
                       LABELS "opencl;${type}" ENVIRONMENT "${pocl}" SKIP_RETURN_CODE 77)
  set_tests_properties(opencl.queues-${type} PROPERTIES TIMEOUT 300)
endforeach()
set_property(TEST check-opencl-cpu APPEND PROPERTY ENVIRONMENT POCL_DEVICES=basic)
set_tests_properties(check-opencl-cpu PROPERTIES COST 1000)

# These replace some of the loader's functions.
foreach(name no_double subnormals)
  target_link_libraries(opencl_test_${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(opencl_test_${name} PROPERTIES ENABLE_EXPORTS ON)
  string(REPLACE _ - test opencl.${name})
  add_test(NAME ${test} COMMAND opencl_test_${name})
  set_tests_properties(${test} PROPERTIES ENVIRONMENT "${pocl}" SKIP_RETURN_CODE 77)
endforeach()

add_test(NAME example.opencl_queue COMMAND opencl_queue)
set_tests_properties(example.opencl_queue PROPERTIES ENVIRONMENT "${pocl}"
  PASS_REGULAR_EXPRESSION "-3.4402 -2.4402 -1.4402 -0.4402" SKIP_REGULAR_EXPRESSION "no OpenCL device")

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/no-vendors)
add_test(NAME opencl.absent COMMAND tensieve-check --device opencl)
set_tests_properties(opencl.absent PROPERTIES
  ENVIRONMENT OCL_ICD_VENDORS=${CMAKE_CURRENT_BINARY_DIR}/no-vendors
  ENVIRONMENT_MODIFICATION OCL_ICD_FILENAMES=unset:
  PASS_REGULAR_EXPRESSION "opencl back end is absent: no OpenCL platform is installed")
