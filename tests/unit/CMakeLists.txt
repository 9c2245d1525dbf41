find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
  add_test(NAME unit COMMAND ${CMAKE_COMMAND} -E echo "skipped: install libcmocka-dev")
  set_tests_properties(unit PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

set(example_plugin EXAMPLE_PLUGIN="$<TARGET_FILE:tensieve-example>")
add_library(altered_plugin MODULE altered_plugin.c)
target_link_libraries(altered_plugin PRIVATE tensieve_headers ${CMAKE_DL_LIBS})
target_compile_definitions(altered_plugin PRIVATE ${example_plugin})

add_library(unit_support STATIC workload.c)
target_include_directories(unit_support SYSTEM PUBLIC ${CMOCKA_INCLUDE_DIR})
target_compile_definitions(unit_support PUBLIC _GNU_SOURCE ${example_plugin}
                           NOT_A_LIBRARY="${CMAKE_CURRENT_LIST_FILE}")
target_link_libraries(unit_support PUBLIC tensieve_headers ${CMOCKA_LIBRARY} Threads::Threads m)
add_dependencies(unit_support tensieve-example)
if(TENSIEVE_INSTRUMENT MATCHES "address|thread")
  target_compile_definitions(unit_support PUBLIC SANITIZED=1)
endif()

add_custom_target(unit-tests)
foreach(name arguments context faults in_place limits plugins races scalars stack thread_count
             threads)
  add_executable(test_${name} test_${name}.c)
  if(name MATCHES "^(faults|thread_count)$") # these replace functions that the library calls
    target_link_libraries(test_${name} PRIVATE unit_support tensieve::static)
  else()
    target_link_libraries(test_${name} PRIVATE unit_support tensieve::tensieve)
  endif()
  add_dependencies(unit-tests test_${name})
  add_test(NAME unit.${name} COMMAND test_${name})
  set_tests_properties(unit.${name} PROPERTIES TIMEOUT 300
                       ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
endforeach()

# Each path has stores and frames of its own. The tests above take the best one.
foreach(isa portable avx2)
  foreach(name in_place stack)
    if(TARGET tensieve_cpu_${isa})
      add_test(NAME unit.${name}-${isa} COMMAND test_${name})
      set_tests_properties(unit.${name}-${isa} PROPERTIES ENVIRONMENT TENSIEVE_ISA=${isa})
    endif()
  endforeach()
endforeach()

foreach(function access aligned_alloc calloc dlopen free posix_memalign pthread_create realpath)
  target_link_options(test_faults PRIVATE LINKER:--wrap=${function})
endforeach()

target_link_options(test_thread_count PRIVATE LINKER:--wrap=fopen,--wrap=sched_getaffinity)

add_dependencies(test_plugins altered_plugin)
target_compile_definitions(test_plugins PRIVATE ALTERED_PLUGIN="$<TARGET_FILE:altered_plugin>"
                           NOT_A_PLUGIN="$<TARGET_FILE:tensieve_shared>")
