"""Tests of the generator's passes. CMakeLists.txt supplies the parameters."""

import shlex

import lit.formats

config.name = "tilecast"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_exec_root = lit_config.params["output"]
for word, parameter in [("tilecast-opt", "opt"), ("FileCheck", "filecheck")]:
    config.substitutions.append((rf"(?<= ){word}(?= )", shlex.quote(lit_config.params[parameter])))
