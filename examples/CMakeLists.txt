add_executable(quickstart quickstart.c)
target_link_libraries(quickstart PRIVATE tensieve::tensieve)

add_test(NAME example.quickstart COMMAND quickstart)
set_tests_properties(example.quickstart PROPERTIES
  PASS_REGULAR_EXPRESSION "^-0.6931 -0.6931 -inf\n-2.1269 -0.1269 -inf\n$")

add_executable(train train.c)
target_link_libraries(train PRIVATE tensieve::tensieve)

foreach(device cpu cuda)
  add_test(NAME example.train-${device} COMMAND sh ${PROJECT_SOURCE_DIR}/tests/examples/train.sh
           $<TARGET_FILE:train> ${PROJECT_SOURCE_DIR}/LICENSE ${device})
endforeach()
set_tests_properties(example.train-cuda PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)

# The tests load this build of the example plug-in.
file(GLOB sources CONFIGURE_DEPENDS plugin/*.c)
add_library(tensieve-example MODULE ${sources})
target_link_libraries(tensieve-example PRIVATE tensieve_headers m)
set_target_properties(tensieve-example PROPERTIES PREFIX "")

# This one is made as a vendor would make it, from the installed copy alone.
set(outside ${CMAKE_CURRENT_BINARY_DIR}/plugin)
add_test(NAME example.plugin COMMAND ${CMAKE_CTEST_COMMAND}
  --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/plugin ${outside} --build-generator ${CMAKE_GENERATOR}
  --build-options -DCMAKE_PREFIX_PATH=${TENSIEVE_TEST_PREFIX} -DCMAKE_BUILD_TYPE=Release
  --test-command ${TENSIEVE_TEST_PREFIX}/${CMAKE_INSTALL_BINDIR}/tensieve-check
                 --plugin ${outside}/tensieve-example.so --quick)
set_tests_properties(example.plugin PROPERTIES FIXTURES_REQUIRED installed PASS_REGULAR_EXPRESSION
  "example:0 .*lacks log_softmax for float16, bfloat16, float64\n.*[1-9][0-9]+ passed, 0 failed")
