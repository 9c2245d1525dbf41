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

foreach(name arguments context plugins scalars threads)
  add_executable(test_${name} test_${name}.c)
  target_include_directories(test_${name} SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR})
  target_compile_definitions(test_${name} PRIVATE _GNU_SOURCE)
  target_link_libraries(test_${name} PRIVATE tensieve::tensieve ${CMOCKA_LIBRARY} Threads::Threads m)
  add_test(NAME unit.${name} COMMAND test_${name})
  set_tests_properties(unit.${name} PROPERTIES TIMEOUT 300)
endforeach()

add_dependencies(test_plugins altered_plugin tensieve-example)
target_compile_definitions(test_plugins PRIVATE ${example_plugin}
                           ALTERED_PLUGIN="$<TARGET_FILE:altered_plugin>"
                           NOT_A_LIBRARY="${CMAKE_CURRENT_LIST_FILE}"
                           NOT_A_PLUGIN="$<TARGET_FILE:tensieve_shared>")
