#include "backends/ane/build.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>
#include <optional>
#include <thread>

#include "backends/ane/cache/cache_folder.hpp"
#include "backends/ane/cache/content_hash.hpp"
#include "backends/ane/cache/settings.hpp"
#include "core/host.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"

namespace aneext::backends::ane {
namespace {

using ModelFiles = std::vector<mil::ModelFile>;

// A refusal restarts a service that the whole machine shares (R45).
std::atomic<std::chrono::steady_clock::time_point> last_refusal{
    std::chrono::steady_clock::time_point::min()};

void wait_for_compiler_service() {
  const std::chrono::duration<double> pause(compile_pause());
  const auto end =
      last_refusal.load() + std::chrono::duration_cast<std::chrono::nanoseconds>(pause);
  while (std::chrono::steady_clock::now() < end) {
    host().check_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::string content_key(const Spelling& first, const ModelFiles& files, std::string_view function) {
  const EngineStatus& engine = status();
  ContentHash hash;
  hash.add(cat(engine.simulated ? "simulated " : "", engine.name, " ", engine.os_build));
  hash.add(first.description);
  hash.add(function);
  for (const mil::ModelFile& file : files) {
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

class EntryBuilder {
 public:
  EntryBuilder(const std::vector<Spelling>& spellings, const ModelFiles& first, ModelSource source,
               std::string root)
      : spellings_(spellings),
        first_(first),
        source_(std::move(source)),
        root_(std::move(root)),
        entry_(std::make_shared<CacheEntry>(root_, source_.key)) {
    source_.lease = entry_;
    source_.in_memory = prefers_memory_route();
    source_.timeout_seconds = compile_timeout();
    source_.check_interrupt = host().check_interrupt;
  }

  Built build() {
    const FileLock lock = entry_->lock_for_building();
    // Where asking again costs everyone a pause, a refusal is believed for a day.
    if (compile_pause() > 0) {
      const std::string refusal = entry_->note(kRefusedNote, std::chrono::hours(24));
      if (!refusal.empty() && entry_->holds(0, first_)) {
        fail_as_refused("earlier today; `aneext cache clear` makes it try again",
                        DeviceError("", kCompilerDomain, 1, refusal));
      }
    }
    std::vector<std::string> tried;
    std::optional<DeviceError> first_refusal;
    for (const int number : order()) {
      if (spelling(number).in_memory && source_.in_memory) continue;  // The first again.
      const ModelFiles files = number == 0 ? first_ : spelling(number).files();
      if (files.empty()) continue;
      try {
        Loaded loaded = attempt(number, files);
        remember(number);
        return {std::move(loaded), entry_};
      } catch (const EngineFull&) {
        remember(number);
        throw;
      } catch (const DeviceError& error) {
        if (error.domain() == kCompilerDomain) {
          last_refusal = std::chrono::steady_clock::now();
        } else if (!first_refusal || !spelling(number).in_memory) {
          throw;
        }
        if (!first_refusal) first_refusal = error;
        tried.push_back(spelling(number).description);
        if (number != 0) entry_->discard(number);
      }
    }
    const DeviceError refusal = first_refusal.value_or(DeviceError("there is no spelling"));
    entry_->set_note(kLoadedNote, "");
    entry_->set_note(kRefusedNote, refusal.text());
    account_for(0);
    fail_as_refused(cat("as ", join(tried, ", as ")), refusal);
  }

 private:
  const Spelling& spelling(int number) const {
    return spellings_[static_cast<std::size_t>(number)];
  }

  std::vector<int> order() const {
    std::vector<int> numbers(spellings_.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    const std::string worked = entry_->note(kLoadedNote);
    std::stable_partition(numbers.begin(), numbers.end(), [&](int n) { return cat(n) == worked; });
    return numbers;
  }

  Loaded attempt(int number, const ModelFiles& files) {
    ModelSource source = source_;
    source.folder = entry_->model_folder(number);
    source.in_memory |= spelling(number).in_memory;
    for (std::size_t i = 1; i < files.size(); ++i) source.weight_files.push_back(files[i].path);
    // What Apple compiled from a damaged folder, or for a killed process, is not to be trusted.
    stored_ = !entry_->holds(number, files);
    source.recompile = stored_ || entry_->note(kLoadedNote) != cat(number);
    if (source.recompile) {
      entry_->set_note(kVerifiedNote, "");
      if (stored_) entry_->store(number, files);
      wait_for_compiler_service();
    }
    return load(source);
  }

  /// Notes that Apple's compiler took this spelling.
  void remember(int number) const {
    if (number != 0) entry_->discard(0);
    if (!source_.temporary && entry_->note(kLoadedNote) != cat(number)) {
      entry_->set_note(kLoadedNote, cat(number));
      entry_->set_note(kRefusedNote, "");
    }
    if (stored_) account_for(number);
  }

  void account_for(int number) const {
    note_growth(root_, folder_bytes(entry_->model_folder(number)));
  }

  [[noreturn]] void fail_as_refused(std::string_view how, const DeviceError& refusal) const {
    throw DeviceError(
        cat("Apple's compiler refused the program ", how, ". It said: ", refusal.text(),
            ". The MIL is kept for a bug report in ", entry_->model_folder(0), "/model.mil"),
        refusal.domain(), refusal.code(), refusal.text());
  }

  const std::vector<Spelling>& spellings_;
  const ModelFiles& first_;
  ModelSource source_;
  std::string root_;
  std::shared_ptr<CacheEntry> entry_;
  bool stored_ = false;
};

}  // namespace

Built build(const std::vector<Spelling>& spellings, ModelSource ports, bool cache) {
  const ModelFiles first = spellings[0].files();
  if (cache) {
    ports.key = content_key(spellings[0], first, ports.function);
    try {
      return EntryBuilder(spellings, first, ports, cache_root()).build();
    } catch (const CacheError& error) {
      warn(cat("the compile cache is not usable, so the next process will compile again (",
               error.what(), "); ANEEXT_CACHE_DIR moves it"));
    }
  }
  ports.key = unique_key();
  ports.temporary = true;
  try {
    const std::string root = scratch_root();
    make_private_folder(root);
    return EntryBuilder(spellings, first, ports, root).build();
  } catch (const CacheError& error) {
    fail<DeviceError>("Apple's compiler reads its input from disk, and ", error.what());
  }
}

}  // namespace aneext::backends::ane
