#include "codegen/user/operations.h"

#include <algorithm>
#include <array>

namespace tilecast::codegen {
namespace {

constexpr auto operations = std::to_array<UserOperation>({
    {"func.return"},
    {"tile.activate"},
    {"tile.assert"},
    {"tile.backward"},
    {"tile.broadcast"},
    {"tile.convert"},
    {"tile.exit_if"},
    {"tile.exit_unless"},
    {"tile.gather"},
    {"tile.hadamard"},
    {"tile.index"},
    {"tile.load"},
    {"tile.lookup"},
    {"tile.pick"},
    {"tile.quantize"},
    {"tile.raise"},
    {"tile.random"},
    {"tile.reduce"},
    {"tile.scatter"},
    {"tile.store"},
    {"tile.swap"},
    {"tile.total"},
    {"arith.constant", {}, true},
    {"arith.select", {}, true},
    {"arith.andi", {}, true},
    {"arith.ori", {}, true},
    {"arith.xori", {}, true},
    {"arith.extui", {}, true},
    {"arith.uitofp", "unsigned_to_float", true},
    {"arith.sitofp", "signed_to_float"},
    {"arith.fptoui", "float_to_unsigned"},
    {"arith.fptosi", "float_to_signed"},
    {"arith.bitcast"},
    {"arith.cmpi", "compare_integers_"},
    {"arith.cmpf", "compare_floats_"},
    {"arith.addi"},
    {"arith.subi"},
    {"arith.muli"},
    {"arith.divui", "divide_unsigned"},
    {"arith.divsi", "divide_signed"},
    {"arith.remui", "remainder_unsigned"},
    {"arith.remsi", "remainder_signed"},
    {"arith.shli", "shift_left"},
    {"arith.shrui", "shift_right_unsigned"},
    {"arith.shrsi", "shift_right_signed"},
    {"arith.maxui"},
    {"arith.minui"},
    {"arith.maxsi", "max_signed"},
    {"arith.minsi", "min_signed"},
    {"math.absi", "magnitude_signed"},
    {"arith.addf"},
    {"arith.subf"},
    {"arith.mulf"},
    {"arith.divf"},
    {"arith.negf"},
    {"arith.maxnumf"},
    {"arith.minnumf"},
    {"arith.maximumf"},
    {"arith.minimumf"},
    {"math.absf"},
    {"math.copysign", "with_sign_of"},
    {"math.fma"},
    {"math.floor"},
    {"math.ceil", "round_up"},
    {"math.trunc", "round_to_zero"},
    {"math.round", "round_ties_away"},
    {"math.roundeven", "round_ties_even"},
    {"math.sqrt", "square_root"},
    {"math.rsqrt"},
    {"math.exp"},
    {"math.exp2", "binary_exponential"},
    {"math.log", "natural_logarithm"},
    {"math.log2", "binary_logarithm"},
    {"math.sin", "sine"},
    {"math.cos", "cosine"},
    {"math.tanh"},
    {"math.erf"},
});

}  // namespace

const UserOperation* find_operation(std::string_view name) {
  const auto* found = std::ranges::find(operations, name, &UserOperation::name);
  return found == operations.end() ? nullptr : found;
}

}  // namespace tilecast::codegen
