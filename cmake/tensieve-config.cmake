# Defines tensieve::tensieve (the shared library), tensieve::static, and tensieve::headers, which
# is all that a plug-in needs.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tensieve-targets.cmake)
