#include "tests/gemm/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <string>

#include "tests/reference/scaling.h"

namespace tilecast::test::products {
namespace {

using reference::Scaling;

/// As "0-7,16,24-31", cut short if it gets long.
std::string runs_of(const std::set<int64_t>& numbers) {
  std::string text;
  for (const int64_t number : numbers) {
    const bool continues = numbers.contains(number - 1);
    if (!continues && text.size() > 120) return text + ",...";
    if (!continues) text += fmt::format("{}{}", text.empty() ? "" : ",", number);
    if (continues && !numbers.contains(number + 1)) text += fmt::format("-{}", number);
  }
  return text;
}

class Faults {
 public:
  explicit Faults(const char* noun) : noun_(noun) {}

  template <typename Describe>
  void add(int64_t row, int64_t column, Describe describe) {
    rows_.insert(row);
    columns_.insert(column);
    if (++count_ <= 5) places_ += fmt::format("\n    [{}, {}] {}", row, column, describe());
  }

  std::string text() const {
    if (count_ == 0) return "";
    return fmt::format("\n  {} {}, in rows {} and columns {}{}", count_, noun_, runs_of(rows_),
                       runs_of(columns_), places_);
  }

 private:
  const char* noun_;
  int64_t count_ = 0;
  std::set<int64_t> rows_;
  std::set<int64_t> columns_;
  std::string places_;
};

bool is_blank(const Matrix& matrix, int64_t row, int64_t column) {
  return matrix.code(row, column) == ~0U >> (32 - 4 * reference::bytes_of(matrix.dtype, 2));
}

std::string shown(const Matrix& matrix, int64_t row, int64_t column) {
  return is_blank(matrix, row, column) ? "unwritten" : fmt::to_string(matrix.value(row, column));
}

void check_blank(const Matrix& matrix, int64_t row, Faults& faults) {
  for (int64_t j = 0; j < matrix.width; ++j) {
    if (!is_blank(matrix, row, j)) faults.add(row, j, [&] { return shown(matrix, row, j); });
  }
}

class Judge {
 public:
  Judge(const Product& product, const Expected& expected, const ScaledMatrix& output)
      : scheme_(product.output),
        expected_(expected),
        output_(output),
        block_(block_width(reference::scale_dtype(scheme_))) {}

  void check_row(int64_t row) {
    const Role::Kind kind = expected_.roles[row].kind;
    if (kind == Role::skipped) {
      check_blank(output_.data, row, strays_);
      if (!scheme_.is_per_tensor()) check_blank(output_.scales, row, stray_scales_);
    }
    if (kind != Role::real) return;
    const int64_t width = output_.data.width;
    if (scheme_.is_per_tensor()) {
      check_elements(row, 0, width, reference::scaling_of(0, fp32, scheme_), 0);
      return;
    }
    for (int64_t start = 0; start < width; start += block_) {
      check_block(row, start, std::min(start + block_, width));
    }
  }

  std::string findings() const {
    return elements_.text() + scales_.text() + strays_.text() + stray_scales_.text();
  }

 private:
  /// Rounding never changes the order of two numbers, so the ends of the bound give those of the
  /// output. `slack` widens it by a share of the value.
  void check_elements(int64_t row, int64_t start, int64_t end, const Scaling& scaling,
                      double slack) {
    const auto stored = [&](double y) {
      const float scaled = scaling.apply(static_cast<float>(y));
      return reference::decode(scheme_.dtype, reference::encode(scheme_.dtype, scaled));
    };
    for (int64_t j = start; j < end; ++j) {
      const Bounded y = expected_.rows[row][j];
      const double error = y.error + slack * std::fabs(y.value);
      const float low = stored(y.value - error);
      const float high = stored(y.value + error);
      const float actual = output_.data.value(row, j);
      if (low <= actual && actual <= high) continue;
      elements_.add(row, j, [&] {
        return fmt::format("of batch {} is {}, not {} to {} (from {:.9g} +- {:.2g})",
                           expected_.roles[row].batch, shown(output_.data, row, j), low, high,
                           y.value, y.error);
      });
    }
  }

  void check_block(int64_t row, int64_t start, int64_t end) {
    float least_amax = 0;
    float most_amax = 0;
    for (const Bounded y : std::span(expected_.rows[row]).subspan(start, end - start)) {
      least_amax = std::max(least_amax, static_cast<float>(std::fabs(y.value) - y.error));
      most_amax = std::max(most_amax, static_cast<float>(std::fabs(y.value) + y.error));
    }
    const bool known = least_amax == most_amax;
    // A block of zeros has a scale of its own, out of order with the rest.
    const float low =
        known || least_amax > 0 ? reference::inverse_scale(least_amax, fp32, scheme_) : 0;
    const float high = reference::inverse_scale(most_amax, fp32, scheme_);
    const float actual =
        reference::dequantizing_factor(output_.scales.value(row, start / block_), scheme_);
    const bool plausible = low <= actual && actual <= high;
    if (!plausible) {
      scales_.add(row, start / block_, [&] {
        return fmt::format("is {}, not {} to {}", shown(output_.scales, row, start / block_), low,
                           high);
      });
    }
    if (known) {
      check_elements(row, start, end, reference::scaling_of(most_amax, fp32, scheme_), 0);
    } else if (plausible && actual != 0) {
      // The kernel may have multiplied by the number whose rounded reciprocal it stored. NVFP4
      // rounds more often, and its scale of 0 makes zeros of any codes.
      check_elements(row, start, end, {.code = 0, .divisor = actual},
                     scheme_.is_nvfp4() ? 0x1p-21 : 0x1p-22);
    }
  }

  const Scheme& scheme_;
  const Expected& expected_;
  const ScaledMatrix& output_;
  int64_t block_;
  Faults elements_{"bad elements"};
  Faults scales_{"bad scales"};
  Faults strays_{"elements written in skipped rows"};
  Faults stray_scales_{"scales written in skipped rows"};
};

}  // namespace

testing::AssertionResult within_bounds(const Product& product, const Expected& expected,
                                       const ScaledMatrix& output) {
  Judge judge(product, expected, output);
  for (int64_t row = 0; row < std::ssize(expected.roles); ++row) judge.check_row(row);
  const std::string findings = judge.findings();
  return findings.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << findings;
}

}  // namespace tilecast::test::products
