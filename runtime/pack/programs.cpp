// Users' programs in packs. A pack holds their signatures, so that calling one needs no MLIR.
#include <nlohmann/json.hpp>

#include "codegen/mlir_version.h"
#include "codegen/user/plain_text.h"
#include "runtime/pack/loaded.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using nlohmann::json;

/// Above what the names in the longest program take. A tree is many times the size of its JSON.
constexpr std::size_t max_signature_bytes = 2 * codegen::max_program_bytes;

/// Stops compiling when a parameter gains a field, which must be stored too.
auto fields(auto& parameter) {
  auto& [name, operand, format, view, written, raised, flag, slice, count, reach, first_column,
         partial, total, supplied] = parameter;
  auto& [per, transposed, packing, pad, align, wrap, shift] = view;
  return std::tie(name, operand, format, written, raised, flag, per.rows, per.columns, transposed,
                  packing, pad.rows, pad.columns, align, wrap, shift, slice, count, reach.rows,
                  reach.columns, first_column, partial, total, supplied);
}

/// Likewise. Each call has its own alignments and indices.
auto need_fields(auto& needs) {
  auto& [tile, blocks, reduced, warp_rows, swapped, hadamard, pairs, transposes, width, align,
         wide] = needs;
  return std::tie(tile.rows, tile.columns, blocks, reduced.rows, reduced.columns, warp_rows,
                  swapped, hadamard, pairs, transposes, width);
}

auto slot_fields(auto& slot) {
  auto& [kind, exchanges, table] = slot;
  return std::tie(kind, exchanges, table);
}

void read_fields(const json& facts, auto tied) {
  std::size_t index = 0;
  std::apply([&](auto&... field) { (facts.at(index++).get_to(field), ...); }, tied);
}

json encode(const std::vector<codegen::Parameter>& parameters) {
  json list = json::array();
  for (const codegen::Parameter& parameter : parameters) list.push_back(fields(parameter));
  return list;
}

std::vector<codegen::Parameter> decode(const json& list) {
  std::vector<codegen::Parameter> parameters;
  for (const json& facts : list) read_fields(facts, fields(parameters.emplace_back()));
  return parameters;
}

std::optional<codegen::UserProgram> read_program(const Pack& pack, const std::string& text) try {
  const Archive::Entry* entry = pack.archive().find(block_kind::signature, hash_text(text));
  if (entry == nullptr || !pack.is_current()) return std::nullopt;
  if (entry->size > max_signature_bytes) {
    pack.archive().fail_as_damaged(
        fmt::format("a program's signature is over the limit of {} bytes", max_signature_bytes));
  }
  const json facts = json::parse(pack.archive().content(*entry));
  codegen::Needs needs;
  read_fields(facts.at(5), need_fields(needs));
  codegen::SlotFacts slot;
  read_fields(facts.at(6), slot_fields(slot));
  return codegen::UserProgram{{decode(facts.at(3)), decode(facts.at(4)), needs},
                              slot,
                              facts.at(0).get<codegen::ProgramHash>(),
                              text,
                              {facts.at(1).get<unsigned>(), facts.at(2).get<unsigned>()}};
} catch (const json::exception&) {
  pack.archive().fail_as_damaged("a program's signature is malformed");
}

}  // namespace

Block signature_block(const codegen::UserProgram& program) {
  const json facts =
      json::array({program.hash, program.start.line, program.start.column, encode(program.views),
                   encode(program.scalars), need_fields(program.needs), slot_fields(program.slot)});
  return compress_block(block_kind::signature, hash_text(program.text), facts.dump());
}

std::shared_ptr<const codegen::UserProgram> obtain_program(std::string_view text) {
  if (text.size() <= codegen::max_program_bytes) {
    const std::string plain = codegen::plain_text(text);
    for (const Pack* pack : loaded_packs()) {
      if (auto program = read_program(*pack, plain)) return share_program(std::move(*program));
    }
  }
  if (!codegen::has_generator()) {
    fail(TILECAST_ERROR_UNAVAILABLE,
         "this is the pack-only library, and no loaded pack of its generator has this program; "
         "record it with the full library and TILECAST_RECORD, and load its pack first");
  }
  return codegen::load_program(text);
}

}  // namespace tilecast::runtime
