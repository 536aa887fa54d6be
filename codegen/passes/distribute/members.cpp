#include "codegen/passes/distribute/members.h"

#include "codegen/spec/arguments.h"

namespace tilecast::tile {

using codegen::Operand;

Value blocks_for(ThreadBuilder& b, mlir::func::FuncOp kernel, Point shape) {
  const Extents tile = domain_of(kernel).getTile();
  const ScheduleAttr schedule = schedule_of(kernel);
  return b.ceil_div(b.mul(b.ceil_div(shape[0], tile.rows), b.ceil_div(shape[1], tile.columns)),
                    schedule.getThreads() / schedule.getWalk().getValue().team());
}

Launch::Launch(ThreadBuilder& b, mlir::func::FuncOp kernel) : b_(b), kernel_(kernel) {
  const mlir::Type index = b.getIntegerType(schedule_of(kernel).getWide() ? 64 : 32);
  const std::int64_t width = domain_of(kernel).getWidth();
  shape_ = {add_parameter("rows", index, codegen::rows_argument),
            width != 0 ? b.integer(width, index)
                       : add_parameter("width", index, codegen::width_argument)};
}

Value Launch::add_parameter(const llvm::Twine& name, mlir::Type type, std::size_t argument,
                            bool settled) {
  mlir::NamedAttrList attributes;
  attributes.set(argument_name, b_.getI64IntegerAttr(static_cast<std::int64_t>(argument)));
  if (settled) attributes.set(settled_name, b_.getUnitAttr());
  const unsigned number = kernel_.getNumArguments();
  (void)kernel_.insertArgument(number, type, attributes.getDictionary(b_.getContext()),
                               mlir::NameLoc::get(b_.getStringAttr(name)));
  return kernel_.getArgument(number);
}

BoundView& Launch::add_view(const std::string& name, ViewType type, std::size_t operand,
                            bool settled, bool shared) {
  const mlir::Type i64 = b_.getI64Type();
  views_.push_back({{type, add_parameter(name, i64, codegen::value_argument(operand), settled),
                     add_parameter(name + "_pitch", i64, codegen::pitch_argument(operand))},
                    operand,
                    shared});
  return views_.back().bound;
}

void Launch::for_each_matrix(Body body) {
  const DomainAttr domain = domain_of(kernel_);
  const mlir::Type index = shape_[0].getType();
  const Value blocks = b_.resize(b_.call("block_count", b_.getI32Type()), index);
  Value block = b_.resize(b_.call("block_index", b_.getI32Type()), index);
  if (schedule_of(kernel_).getReverse()) block = b_.sub(b_.sub(blocks, 1), block);
  if (domain.getMembers() == Members::one) return body({shape_, block, blocks, b_.word(0)});
  if (domain.getMembers() == Members::list) return find_in_list(block, body);

  const auto table = [&](bool read, const char* name, Operand operand) {
    const std::size_t argument = codegen::value_argument(operand);
    return read ? add_parameter(name, b_.getI64Type(), argument) : Value();
  };
  Group group{shape_,
              add_parameter("members", b_.getI32Type(), codegen::members_argument),
              {table(domain.getFirstDims(), "first_dims", codegen::operands::first_dims),
               table(domain.getWidth() == 0, "last_dims", codegen::operands::last_dims)},
              table(domain.getOffsets(), "offsets", codegen::operands::offsets),
              {}};
  for (View& view : views_) {
    if (!view.shared) group.views.push_back(&view.bound);
  }
  find_in_group(b_, kernel_, group, block, blocks, body);
}

void Launch::find_in_list(Value block, Body body) {
  constexpr auto record = static_cast<std::int64_t>(codegen::record_words);
  constexpr auto capacity = static_cast<std::int64_t>(codegen::max_list_members);
  const mlir::Type i32 = b_.getI32Type();
  const Value table = add_parameter(
      "table",
      b_.c_type("const __grid_constant__ Table<" + std::to_string(capacity * record) + ">"),
      codegen::table_argument);
  const Value members = add_parameter("members", i32, codegen::members_argument);
  const auto field = [&](Value member, std::size_t argument) {
    return b_.call("table_word", b_.getI64Type(),
                   {table, b_.add(b_.mul(member, record), static_cast<std::int64_t>(argument))});
  };
  const auto size = [&](Value member, std::size_t argument) {
    return b_.resize(field(member, argument), block.getType());
  };

  // A binary search for the last member that starts at or before this block.
  Value member = b_.word(0);
  for (std::int64_t step = capacity / 2; step > 0; step /= 2) {
    const Value next = b_.add(member, step);
    const Value started = b_.at_most(size(next, codegen::first_block_argument), block);
    member = b_.select(b_.both(b_.less(next, members), started), next, member);
  }
  for (View& view : views_) {
    if (view.shared) continue;
    view.bound.address = field(member, codegen::value_argument(view.operand));
    view.bound.pitch = field(member, codegen::pitch_argument(view.operand));
  }
  Point shape{size(member, codegen::rows_argument), shape_[column_axis]};
  if (domain_of(kernel_).getWidth() == 0)
    shape[column_axis] = size(member, codegen::width_argument);
  const Value first_member =
      add_parameter("first_member", i32, codegen::value_argument(codegen::operands::count));
  body({shape, b_.sub(block, size(member, codegen::first_block_argument)),
        blocks_for(b_, kernel_, shape), b_.add(first_member, member)});
}

}  // namespace tilecast::tile
