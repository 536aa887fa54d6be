# Sets TILECAST_PYTHON to an interpreter that has Jinja2. The first python3 on PATH is often a
# virtual environment's, which does not see the distribution's packages.
if(NOT TILECAST_PYTHON)
  find_program(path_python python3 NO_CACHE)
  foreach(candidate /usr/bin/python3 ${path_python})
    execute_process(COMMAND ${candidate} -c "import jinja2"
                    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
    if(status EQUAL 0)
      set(TILECAST_PYTHON ${candidate} CACHE FILEPATH "A Python 3 that has Jinja2" FORCE)
      break()
    endif()
  endforeach()
endif()
if(NOT TILECAST_PYTHON)
  message(FATAL_ERROR
    "Found no python3 that can import jinja2. Install python3-jinja2, or name an interpreter "
    "with -DTILECAST_PYTHON=PATH.")
endif()
