# What more than one folder uses. MLIR is found by codegen/, which alone may use it.
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
