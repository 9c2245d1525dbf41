# A user's project, which sees only the installed copy.
cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES C CXX)
find_package(tensieve 0.1 REQUIRED)
enable_testing()

foreach(library tensieve static)
  add_executable(quickstart-${library} ../../../examples/quickstart.c)
  target_link_libraries(quickstart-${library} PRIVATE tensieve::${library})
  add_test(NAME ${library} COMMAND quickstart-${library})
  set_tests_properties(${library} PROPERTIES PASS_REGULAR_EXPRESSION "-2.1269 -0.1269 -inf")
endforeach()

# A module that holds the library's threads must stay in memory.
add_library(module MODULE ../../../examples/quickstart.c)
target_link_libraries(module PRIVATE tensieve::static)
add_test(NAME module COMMAND ${CMAKE_READELF} --dynamic $<TARGET_FILE:module>)
set_tests_properties(module PROPERTIES PASS_REGULAR_EXPRESSION NODELETE)

# Each header compiles alone, as strict C11 and as C++11.
foreach(header tensieve backend)
  foreach(suffix c cpp)
    file(CONFIGURE OUTPUT ${header}.${suffix} CONTENT "#include <tensieve/${header}.h>\n")
    list(APPEND lone_headers ${CMAKE_CURRENT_BINARY_DIR}/${header}.${suffix})
  endforeach()
endforeach()
add_library(lone_headers OBJECT ${lone_headers})
target_link_libraries(lone_headers PRIVATE tensieve::headers)
target_compile_options(lone_headers PRIVATE -Wall -Wextra -Wpedantic -Werror)
set_target_properties(lone_headers PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF CXX_STANDARD 11
                      CXX_EXTENSIONS OFF NO_SYSTEM_FROM_IMPORTED ON)
