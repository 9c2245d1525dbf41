add_executable(quickstart quickstart.c)
target_link_libraries(quickstart PRIVATE tensieve::tensieve)

add_test(NAME example.quickstart COMMAND quickstart)
set_tests_properties(example.quickstart PROPERTIES
  PASS_REGULAR_EXPRESSION "^-0.6931 -0.6931 -inf\n-2.1269 -0.1269 -inf\n$")
