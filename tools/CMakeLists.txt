add_subdirectory(cli)
if(NOT TILECAST_PACK_ONLY)
  add_subdirectory(opt)
endif()
