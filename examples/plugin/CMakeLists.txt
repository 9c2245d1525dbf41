# An example of a vendor's plug-in, which docs/plugins.md walks through.
cmake_minimum_required(VERSION 3.24)
project(tensieve-example LANGUAGES C)
find_package(tensieve 0.1 REQUIRED)

add_library(tensieve-example MODULE backend.c kernels.c toy_sdk.c)
target_link_libraries(tensieve-example PRIVATE tensieve::headers m)
set_target_properties(tensieve-example PROPERTIES PREFIX "" C_STANDARD 11 C_VISIBILITY_PRESET hidden)
