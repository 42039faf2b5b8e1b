add_subdirectory(shim)
