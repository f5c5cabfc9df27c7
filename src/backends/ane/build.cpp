#include "backends/ane/build.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <utility>

#include "backends/ane/backend.hpp"
#include "backends/ane/cache/cache_folder.hpp"
#include "backends/ane/cache/content_hash.hpp"
#include "backends/ane/cache/settings.hpp"
#include "backends/ane/pacing.hpp"
#include "backends/ane/verify.hpp"
#include "core/host.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

// What `kLoadedNote` holds.
constexpr std::string_view kByFirstRoute = "0";
constexpr std::string_view kOnlyFromMemory = "memory";

std::string content_key(const Recipe& recipe) {
  const EngineStatus& engine = status();
  ContentHash hash;
  hash.add(cat(engine.simulated ? "simulated " : "", engine.name, " ", engine.os_build));
  hash.add(recipe.dialect);
  hash.add(recipe.function.name);
  for (const mil::ModelFile& file : recipe.files) {
    hash.add(file.path);
    for (const Bytes& piece : file.pieces) hash.add(piece.text());
  }
  return hash.hex();
}

std::string unique_key() {
  static std::atomic<unsigned> serial{0};
  ContentHash hash;
  hash.add(cat(::getpid(), " ", serial++, " ",
               std::chrono::system_clock::now().time_since_epoch().count()));
  return hash.hex();
}

std::string private_scratch_root() {
  std::string root = scratch_root();
  make_private_folder(root);
  return root;
}

Route first_route() {
  return prefers_memory_route() || !has_route(Route::Folder) ? Route::Memory : Route::Folder;
}

Failure failure_of(const DeviceError& error) {
  const Cause cause = cause_of(error);
  if (cause == Cause::Refusal || cause == Cause::Crash) return {error, cause, Fault::Refused};
  if (cause != Cause::Unknown) return {error, cause};
  const bool is_wrong = dynamic_cast<const Mismatch*>(&error) != nullptr;
  return {error, cause, is_wrong ? Fault::Wrong : Fault::Failed};
}

bool says_little(const Failure& failure) {
  return failure.fault.value_or(Fault::Failed) == Fault::Failed;
}

}  // namespace

Build::Build(Recipe recipe, bool cache)
    : recipe_(std::move(recipe)),
      root_(cache ? cache_root() : private_scratch_root()),
      source_{.folder = {},
              .key = cache ? content_key(recipe_) : unique_key(),
              .function = recipe_.function.name,
              .inputs = recipe_.inputs,
              .outputs = recipe_.outputs,
              .temporary = !cache,
              .timeout_seconds = compile_timeout(),
              .check_interrupt = aneext::check_interrupt},
      entry_(std::make_shared<CacheEntry>(root_, source_.key)),
      turn_(entry_->lock_for_building()),
      is_stored_(entry_->holds(recipe_.files)) {
  source_.folder = entry_->model_folder();
  source_.lease = entry_;
  for (std::size_t i = 1; i < recipe_.files.size(); ++i)
    source_.weight_files.push_back(recipe_.files[i].path);
}

void Build::store() {
  // What Apple compiled from a damaged folder is not to be trusted.
  entry_->set_note(kLoadedNote, "");
  entry_->store(recipe_.files);
  is_stored_ = true;
  note_growth(root_, folder_bytes(source_.folder));
}

void Build::note_loaded(std::string_view note) const {
  if (source_.temporary) return;
  if (entry_->note(kLoadedNote, kPassingTrouble) != note) entry_->set_note(kLoadedNote, note);
}

// Only a pass is kept, and it speaks for one version's emulation and one wiring.
void Build::verify_once(const Loaded& loaded) const {
  const std::string pass = cat("aneext ", version(), "\n", loaded.wiring);
  if (entry_->note(kVerifiedNote) == pass) return;
  verify(*loaded.executable, recipe_.function, recipe_.feeder);
  entry_->set_note(kVerifiedNote, pass);
}

Outcome Build::by_route(Route route, bool verify) {
  if (!is_stored_) store();
  const bool is_first = route == first_route();
  source_.route = route;
  // A process that was killed while it compiled left no note.
  source_.recompile = entry_->note(kLoadedNote) != (is_first ? kByFirstRoute : kOnlyFromMemory);
  if (source_.recompile) entry_->set_note(kVerifiedNote, "");
  if (source_.recompile || route == Route::Memory) wait_for_compiler_service();
  try {
    Loaded loaded = load(source_);
    if (!loaded.cache_hit) note_compile(std::nullopt);
    if (is_first) note_loaded(kByFirstRoute);
    if (verify) verify_once(loaded);
    if (!is_first) note_loaded(kOnlyFromMemory);
    return loaded;
  } catch (const DeviceError& error) {
    Failure failure = failure_of(error);
    note_compile(failure.cause);
    if (failure.cause == Cause::Exhaustion && is_first) note_loaded(kByFirstRoute);
    return failure;
  }
}

Outcome Build::by_either_route(bool verify) {
  const bool has_both = first_route() == Route::Folder && has_route(Route::Memory);
  if (!has_both) return by_route(first_route(), verify);
  // The in-memory route compiles in every process, so the folder gets another chance in time.
  const bool from_memory = entry_->note(kLoadedNote, kPassingTrouble) == kOnlyFromMemory;
  Outcome first = by_route(from_memory ? Route::Memory : Route::Folder, verify);
  const auto* failure = std::get_if<Failure>(&first);
  if (failure == nullptr || failure->cause == Cause::Exhaustion || failure->cause == Cause::Stall)
    return first;

  Outcome second = by_route(from_memory ? Route::Folder : Route::Memory, verify);
  const auto* again = std::get_if<Failure>(&second);
  if (again == nullptr || !again->fault || (says_little(*failure) && !says_little(*again)))
    return second;
  return first;
}

}  // namespace aneext::backends::ane
