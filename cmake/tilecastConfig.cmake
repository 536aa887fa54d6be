# The library has no public dependency to find.
include("${CMAKE_CURRENT_LIST_DIR}/tilecastTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/tilecastPack.cmake")
