// A launch over grouped tensors does what a launch for each member would.
#include <algorithm>
#include <array>
#include <optional>

#include "tests/programs/helpers.h"
#include "tests/support/integers.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

constexpr tilecast_dtype f32 = TILECAST_DTYPE_FP32;

/// The scalars put the views among the operands of the members' dims.
std::string member_program() {
  std::string scalars;
  for (int i = 0; i < 8; ++i) scalars += fmt::format("%s{}: f32, ", i);
  return R"(!x = tensor<8x32xf32>
!one = tensor<1x1xf32>
!data = !tile.view<f32>
!turned = !tile.view<f32, transposed = true>
!sums = !tile.view<f32, per = [1, 16], pad = [2, 1]>
!cell = !tile.view<f32, per = [0, 0]>
)" + program_text(scalars +
                      "%shift: !cell, %in: !data, %out: !turned, %sums: !sums, "
                      "%own: !cell, %all: !cell",
                  8, 32, R"(
%x = tile.load %in : !data -> !x
%shifts = tile.load %shift : !cell -> !one
%spread = tile.broadcast %shifts : !one -> !x
%row = tile.index rows : tensor<8x32xi32>
%place = arith.uitofp %row : tensor<8x32xi32> to !x
%y = math.fma %place, %spread, %x : !x
tile.store %y, %out : !x -> !turned
%sum = tile.reduce add %y over [1, 16] : !x -> tensor<8x2xf32>
tile.store %sum, %sums : tensor<8x2xf32> -> !sums
tile.raise %y, %own : !x -> !cell
tile.raise %y, %all : !x -> !cell)");
}

Tensor holding(const Buffer& buffer, int64_t members = 0) {
  Tensor tensor = make_tensor();
  tensor.set_slot(TILECAST_SLOT_DATA, buffer);
  if (members != 0) tensor.set_attribute(TILECAST_TENSOR_MEMBERS, members);
  return tensor;
}

struct MemberJob {
  MemberJob(int64_t rows, int64_t width, int64_t members, const Matrix& values, int64_t entries)
      : in(DeviceMatrix::input(values)),
        out(DeviceMatrix::output(f32, members != 0 ? rows : width, members != 0 ? width : rows)),
        sums(members != 0 ? DeviceMatrix::output(f32, 1, entries)
                          : DeviceMatrix::output(f32, (rows + 1) / 2 * 2, (width + 15) / 16)),
        own(DeviceMatrix::output(Matrix::zeros(f32, 1, std::max<int64_t>(members, 1)))) {
    tensors.push_back(holding(shift.buffer()));
    for (const auto* each : {&in, &out, &sums, &own})
      tensors.push_back(holding(each->buffer(), members));
    tensors.push_back(holding(all.buffer()));
  }

  tilecast_status run(const Program& program, int64_t rows, int64_t width, size_t count = 8) const {
    TensorList handles;
    for (const Tensor& tensor : tensors) handles.push_back(tensor.handle());
    const std::vector<double> scalars(count);
    return tilecast_program_launch(program.handle(), rows, width, handles.data(), handles.size(),
                                   scalars.data(), count, nullptr);
  }

  DeviceMatrix shift = DeviceMatrix::input(Matrix::scalar(3));
  DeviceMatrix all = DeviceMatrix::output(Matrix::scalar(0));
  DeviceMatrix in, out, sums, own;
  std::vector<Tensor> tensors;
};

/// Empty vectors are not given to the launch.
void check_members(int64_t rows, int64_t width, const std::vector<int64_t>& first,
                   const std::vector<int64_t>& last, const std::vector<int64_t>& offsets) {
  constexpr int64_t members = 3;
  const Program program(member_program());
  const Matrix x = whole_numbers(f32, rows, width);
  MemberJob job(rows, width, members, x, 4096);
  std::array<std::optional<Integers>, 3> tables;
  for (size_t i = 0; const auto* table : {&first, &last, &offsets}) {
    // Any of the grouped tensors may have each.
    const auto slot = static_cast<tilecast_slot>(TILECAST_SLOT_FIRST_DIMS + i);
    if (!table->empty()) job.tensors[2 + i].set_slot(slot, tables[i].emplace(*table).buffer());
    ++i;
  }
  Matrix out = job.out.read();
  Matrix sums = job.sums.read();
  Matrix own = job.own.read();
  float all = 0;
  for (int64_t i = 0, start = 0, entry = 0; i < members; ++i) {
    const int64_t own_rows = !first.empty() ? first[i] : last.empty() ? rows / members : rows;
    const int64_t own_width = last.empty() ? width : last[i];
    if (own_rows * own_width == 0) continue;
    if (!offsets.empty()) start = offsets[i];
    Matrix part = Matrix::zeros(f32, own_rows, own_width);
    std::copy_n(x.codes.begin() + start, part.codes.size(), part.codes.begin());
    const MemberJob alone(own_rows, own_width, 0, part, 0);
    check(alone.run(program, own_rows, own_width));
    std::ranges::copy(alone.out.read().codes, out.codes.begin() + start);
    const Matrix own_sums = alone.sums.read();
    std::ranges::copy(own_sums.codes, sums.codes.begin() + entry);
    own.codes[i] = alone.own.read().codes[0];
    all = std::max(all, own.value(0, i));
    start += own_rows * own_width;
    entry += std::ssize(own_sums.codes);
  }
  ASSERT_EQ(job.run(program, rows, width), TILECAST_OK) << tilecast_last_error();
  EXPECT_TRUE(job.out.holds(out));
  EXPECT_TRUE(job.sums.holds(sums));
  EXPECT_TRUE(job.own.holds(own));
  EXPECT_TRUE(job.all.holds(Matrix::scalar(all)));
}

TEST(GroupedPrograms, EqualMembers) { check_members(33, 48, {}, {}, {}); }
TEST(GroupedPrograms, RowsVary) { check_members(30, 48, {19, 0, 7}, {}, {}); }
TEST(GroupedPrograms, WidthsVary) { check_members(11, 140, {}, {48, 37, 48}, {}); }
TEST(GroupedPrograms, BothVaryAtOffsets) {
  check_members(1, 2000, {19, 11, 7}, {48, 37, 48}, {1001, 3, 500});
}

TEST(GroupedPrograms, WhatCannotBeRightIsRefusedByName) {
  const Program program(member_program());
  const Matrix x = whole_numbers(f32, 6, 32);
  const auto with = [&](size_t index, int64_t members) {
    MemberJob job(6, 32, 3, x, 12);
    job.tensors[index].set_attribute(TILECAST_TENSOR_MEMBERS, members);
    const tilecast_status status = job.run(program, 6, 32);
    EXPECT_TRUE(job.out.untouched());
    return status;
  };
  EXPECT_TRUE(refused(with(2, 0), {"%out", "must be grouped"}));
  EXPECT_TRUE(refused(with(3, 2), {"%sums has 2 members", "%in has 3"}));
  EXPECT_TRUE(refused(with(5, 3), {"%all", "3 entries"}));
  EXPECT_TRUE(refused(MemberJob(6, 32, 3, x, 11).run(program, 6, 32), {"%sums", "12 entries"}));
  const MemberJob job(6, 32, 3, x, 12);
  EXPECT_TRUE(refused(job.run(program, 2, 32), {"%in", "capacity", "[2, 32]"}));

  const auto run = [&](std::string_view from, const std::string& to, size_t scalars = 8) {
    return job.run(Program(edited(member_program(), from, to)), 6, 32, scalars);
  };
  EXPECT_TRUE(refused(run("%in: !data", "%in: !data {tile.slice}", 9), {"%in is a slice"}));
  std::string more = "(";
  for (int i = 0; i < 16; ++i) more += fmt::format("%t{}: f32, ", i);
  EXPECT_TRUE(refused(run("(", more, 24), {"at most 29 arguments"}));
  const std::string gathering =
      edited(edited(member_program(), "%s0: f32", "%n: i32"), "tile.load %in : !data",
             "tile.gather %in[%rows below %n] : !data, tensor<8x1xi32>");
  const Program gathers(
      edited(gathering, "%x =", "%rows = tile.index rows : tensor<8x1xi32>\n%x ="));
  EXPECT_TRUE(refused(job.run(gathers, 6, 32), {"%in is gathered"}));
  const Program exits(edited(edited(member_program(), "tile.raise %y, %own : !x -> !cell", ""),
                             "%x =", "tile.exit_if %own : !cell\n%x ="));
  EXPECT_TRUE(refused(job.run(exits, 6, 32), {"%own ends the whole kernel"}));

  // A member's reach is judged by the most rows that it can have.
  const Program sums(edited(member_program(), "tile.raise %y, %own : !x -> !cell",
                            "%total = tile.reduce add %y over [8, 32] : !x -> !one\n"
                            "tile.store %total, %own : !one -> !cell"));
  MemberJob tall(9, 32, 3, whole_numbers(f32, 9, 32), 64);
  EXPECT_EQ(tall.run(sums, 9, 32), TILECAST_OK);
  const Integers rows({3, 3, 3});
  tall.tensors[1].set_slot(TILECAST_SLOT_FIRST_DIMS, rows.buffer());
  EXPECT_TRUE(refused(tall.run(sums, 9, 32), {"%own", "9 rows"}));
}

}  // namespace
}  // namespace tilecast::test
