#include "runtime/tuning/session.h"

#include <utility>

#include "codegen/spec/request.h"
#include "runtime/plan/hooks.h"
#include "runtime/plan/plan.h"
#include "runtime/support/error.h"
#include "runtime/support/finally.h"
#include "runtime/support/log.h"
#include "runtime/tuning/choices.h"
#include "runtime/tuning/store.h"
#include "runtime/tuning/timer.h"

namespace tilecast::runtime {
namespace {

constexpr std::int64_t max_schedules = 1024;

// Not a unique_ptr: exit handlers may still make calls after the thread's destructors have run.
constinit thread_local TuningSession* session = nullptr;

std::string job_key(const DeviceInfo& device, codegen::KernelSpec spec, TuningSizes sizes) {
  spec.target = device.target;
  sizes.rows = row_bucket(sizes.rows);
  return fmt::format("{} {} {} {}", device.name, device.sm_count, sizes_text(sizes),
                     codegen::to_text(codegen::unscheduled(spec)));
}

}  // namespace

void TuningSession::begin(std::filesystem::path file, tilecast_tuning_observer observer,
                          void* user_data) {
  if (session != nullptr) refuse("this thread is tuning already; call tilecast_tuning_end first");
  // Better to fail now than after the first measurements.
  save_tuning(file, "");
  session = new TuningSession;
  session->file_ = std::move(file);
  session->observer_ = observer;
  session->user_data_ = user_data;
  ++tuning_threads;
}

void TuningSession::end() {
  required();
  delete std::exchange(session, nullptr);
  --tuning_threads;
}

TuningSession* TuningSession::current() {
  return session != nullptr && !session->busy_ ? session : nullptr;
}

TuningSession& TuningSession::required() {
  if (session == nullptr) refuse("this thread is not tuning; call tilecast_tuning_begin first");
  if (session->busy_) refuse("an observer cannot make this call");
  return *session;
}

void TuningSession::set_option(tilecast_tuning_option option, std::int64_t value) {
  if (option != TILECAST_TUNING_SCHEDULES) {
    refuse("option is {}, but must be a tilecast_tuning_option", static_cast<int>(option));
  }
  if (value < 1 || value > max_schedules) {
    refuse("the number of schedules is {}, but must be 1 to {}", value, max_schedules);
  }
  most_schedules_ = value;
}

bool TuningSession::should_tune(const DeviceInfo& device, const codegen::KernelSpec& spec,
                                const TuningSizes& sizes, tilecast_stream stream) {
  if (only_prepares() || tuned_.contains(job_key(device, spec, sizes))) return false;
  if (!is_capturing(device, stream)) return true;
  if (!std::exchange(warned_of_capture_, true)) {
    log(LogLevel::warn,
        "calls are not tuned while their stream is captured; make them once before");
  }
  return false;
}

void TuningSession::tune(Trial trial, Device& device, tilecast_stream stream) {
  const DeviceInfo& info = device.info();
  busy_ = true;
  const Finally release([this] { busy_ = false; });

  const std::size_t most = most_schedules_.value_or(info.target.is_emulator() ? 4 : 64);
  if (trial.candidates.size() > most) trial.candidates.resize(most);
  const Stopwatch watch;
  const Outcome outcome = run_trial(trial, device, stream);

  Choice choice{info.name, info.sm_count, trial.sizes,
                codegen::resolve(trial.candidates[outcome.winner]), outcome.winner == 0};
  choice.sizes.rows = row_bucket(trial.sizes.rows);
  add_own_choices({&choice, 1});
  tuned_.insert(job_key(info, choice.spec, trial.sizes));

  const std::string spec = codegen::to_text(choice.spec);
  const std::string sizes = sizes_text(trial.sizes);
  const std::string times = fmt::format("{:.2f} us, the default {:.2f} us",
                                        outcome.best_microseconds, outcome.default_microseconds);
  log(LogLevel::info, "tuned {} in {:.0f} ms to {}: {}", sizes, watch.milliseconds(), times, spec);
  save_tuning(file_, tuning_text(choice, times));
  const tilecast_tuning_result result{spec.c_str(),
                                      sizes.c_str(),
                                      outcome.schedules,
                                      outcome.wrong,
                                      outcome.default_microseconds,
                                      outcome.best_microseconds};
  if (observer_ != nullptr) observer_(&result, user_data_);
}

}  // namespace tilecast::runtime
