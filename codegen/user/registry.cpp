// Finds programs by their hashes. Needs no MLIR.
#include <fmt/format.h>

#include <map>
#include <mutex>

#include "codegen/user/user_program.h"

namespace tilecast::codegen {
namespace {

/// The programs that are alive. It is never destroyed, so they can be until the process ends.
struct Registry {
  std::mutex mutex;
  std::map<ProgramHash, std::weak_ptr<const UserProgram>> programs;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void forget(const UserProgram* program) {
  const std::unique_ptr<const UserProgram> owner(program);
  const std::scoped_lock lock(registry().mutex);
  const auto entry = registry().programs.find(program->hash);
  if (entry != registry().programs.end() && entry->second.expired()) {
    registry().programs.erase(entry);
  }
}

std::shared_ptr<const UserProgram> look_up(const ProgramHash& hash) {
  const std::scoped_lock lock(registry().mutex);
  const auto entry = registry().programs.find(hash);
  return entry == registry().programs.end() ? nullptr : entry->second.lock();
}

}  // namespace

std::shared_ptr<const UserProgram> share_program(UserProgram program) {
  std::shared_ptr<const UserProgram> fresh(new UserProgram(std::move(program)), forget);
  const std::scoped_lock lock(registry().mutex);
  std::weak_ptr<const UserProgram>& entry = registry().programs[fresh->hash];
  if (auto known = entry.lock()) return known;
  entry = fresh;
  return fresh;
}

bool is_alive(const ProgramHash& hash) { return look_up(hash) != nullptr; }

std::shared_ptr<const UserProgram> find_program(const ProgramHash& hash) {
  if (auto program = look_up(hash)) return program;
  throw SpecError("no program has this hash; use tilecast_program_emit(), or emit --program FILE");
}

void fill_slot(KernelSpec& gemm, const UserProgram& program) {
  Gemm& fields = gemm.gemm;
  if (program.slot.kind == ProgramKind::decoder) {
    gemm.decoder = program.hash;
    fields.weights = program.views[0].format;
    fields.decoder_scales = static_cast<Element>(program.views[1].format);
    fields.decoder_block = static_cast<std::uint8_t>(program.views[1].view.per.columns);
    fields.decoder_table = program.slot.table;
    return;
  }
  gemm.program = program.hash;
  fields.gated = program.views[1].supplied == Supplied::accumulator;
  fields.epilogue_block = static_cast<std::uint8_t>(program.needs.reduced.columns);
  fields.epilogue_exchanges = program.slot.exchanges;
}

std::vector<ProgramHash> programs_of(const KernelSpec& spec) {
  std::vector<ProgramHash> hashes;
  if (spec.operation == Operation::program || has_epilogue(spec)) hashes.push_back(spec.program);
  if (spec.decoder != ProgramHash()) hashes.push_back(spec.decoder);
  return hashes;
}

KernelSpec parse_program_spec(const UserProgram& program, std::string_view fields) {
  constexpr std::array starts{"program hash", "gemm epilogue", "gemm decoder"};
  return parse_spec(fmt::format("{}={:016x}{:016x} {}",
                                starts.at(static_cast<std::size_t>(program.slot.kind)),
                                program.hash[0], program.hash[1], fields));
}

}  // namespace tilecast::codegen
