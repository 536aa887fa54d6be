# What more than one folder uses. MLIR is found by codegen/, which alone may use it.
# Third-party code is header-only or linked statically, so that the binaries can be copied to a
# machine that has none of it.
find_package(Threads REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)

find_path(TILECAST_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
add_library(tilecast_xxhash INTERFACE)
target_include_directories(tilecast_xxhash SYSTEM INTERFACE ${TILECAST_XXHASH_INCLUDE_DIR})
target_compile_definitions(tilecast_xxhash INTERFACE XXH_INLINE_ALL=)

find_path(TILECAST_ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_library(TILECAST_ZSTD_LIBRARY libzstd.a REQUIRED)
# Not an interface library, which would be linked after the shared zstd that LLVM names.
add_library(tilecast_zstd STATIC IMPORTED)
set_target_properties(tilecast_zstd PROPERTIES IMPORTED_LOCATION ${TILECAST_ZSTD_LIBRARY})
target_include_directories(tilecast_zstd SYSTEM INTERFACE ${TILECAST_ZSTD_INCLUDE_DIR})
target_link_libraries(tilecast_zstd INTERFACE Threads::Threads)

include(CudaHeaders)
include(Fmt)
include(JinjaPython)
