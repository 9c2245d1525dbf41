add_subdirectory(reference)
add_subdirectory(check)
add_subdirectory(unit)
add_subdirectory(exp)
