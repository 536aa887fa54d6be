# With TILECAST_FUZZ, a libFuzzer program for each parser. Otherwise the same programs replay their
# seeds as tests, with the parsers' objects from the product.
set(parsers ${parser_sources} ${PROJECT_SOURCE_DIR}/tools/cli/terminal.cpp)

if(TILECAST_FUZZ)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    message(FATAL_ERROR "TILECAST_FUZZ needs Clang; `tools/run fuzz` sets that up")
  endif()
  set(instrumented -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all
      -fsanitize=fuzzer-no-link,address,undefined)
  add_compile_options(${instrumented} -DTILECAST_FUZZ)
  target_compile_options(tilecast_specs PRIVATE ${instrumented})
  add_link_options(-fsanitize=fuzzer,address,undefined)
else()
  add_compile_options(-O0)
  # Both folders are the root of their objects' paths.
  list(TRANSFORM parsers REPLACE "^.*/(runtime|tools/cli)/" "")
  list(JOIN parsers "|" names)
  set(parsers tilecast tilecast_cli tilecast_cli_support)
  list(TRANSFORM parsers REPLACE ".+"
       "$<FILTER:$<TARGET_OBJECTS:\\0>,INCLUDE,/(${names}|unity_parsers_)>")
endif()

add_library(tilecast_parsers STATIC main.cpp ${parsers})
target_include_directories(tilecast_parsers PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tilecast_parsers PUBLIC tilecast_specs tilecast_fmt tilecast_xxhash
                                              tilecast_zstd nlohmann_json::nlohmann_json)

foreach(name cache_entry manifest pack safetensors spec tuning)
  add_executable(fuzz-${name} ${name}.cpp)
  target_link_libraries(fuzz-${name} PRIVATE tilecast_parsers)
  if(NOT TILECAST_FUZZ)
    add_test(NAME FuzzSeeds.${name} COMMAND fuzz-${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
  endif()
endforeach()
