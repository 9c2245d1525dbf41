# Takes only the names of the element types from the library.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(tensieve_reference STATIC ${sources})
target_include_directories(tensieve_reference PUBLIC ..)
target_link_libraries(tensieve_reference PUBLIC tensieve_headers m)
