#include "daemon.hpp"

#include <unistd.h>

#include <filesystem>
#include <map>
#include <thread>

#include "acceptance.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "knobs.hpp"
#include "mil/parser.hpp"
#include "mil/weights.hpp"
#include "plants.hpp"

namespace aneext_double {
namespace {

namespace fs = std::filesystem;
using aneext::Bytes;
using aneext::cat;

constexpr std::size_t kMostWeightFiles = 16;  // R5

Failure crash() {
  ++knobs().refusals;
  return Failure::crash();
}

std::mutex& daemon_turn() {
  static auto* turn = new std::mutex;
  return *turn;
}

const std::string& daemon_cache() {
  static const auto* folder = new std::string([] {
    const std::string chosen = environment("ANEEXT_DOUBLE_CACHE");
    return chosen.empty() ? cat(fs::temp_directory_path().string(), "/aneext-double-", ::getuid())
                          : chosen;
  }());
  return *folder;
}

std::string read_or_nothing(const std::string& path) {
  try {
    return std::string(Bytes::map_file(path).text());
  } catch (const aneext::Error&) {
    return {};
  }
}

/// A copy of a model's folder: weights are baked in, whatever becomes of the files.
struct Snapshot {
  explicit Snapshot(const std::string& folder) {
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder)) {
      if (!file.is_regular_file()) continue;
      files[file.path().lexically_relative(folder).string()] =
          Bytes::copy_of(Bytes::map_file(file.path().string()).text());
    }
    for (const auto& file : files) record += cat(std::hash<std::string_view>()(file.second.text()));
    record += "\n" + folder;
  }

  aneext::mil::Module parse() {
    aneext::mil::WeightFiles weights("", files);
    return aneext::mil::parse(files["model.mil"].text(), "model.mil", &weights);
  }

  std::map<std::string, Bytes> files;
  std::string record;  // The content's fingerprint, and on a second line the folder.
};

}  // namespace

DaemonModel::DaemonModel(std::string folder, std::string key)
    : folder_(std::move(folder)),
      record_(cat(daemon_cache(), "/",
                  std::hash<std::string>()(cat(knobs().os_build, "\n", folder_, "\n", key)))) {}

DaemonModel::~DaemonModel() {
  if (program_) violation("a model was released without being unloaded");
  if (counted_) --knobs().programs;
}

std::shared_ptr<Program> DaemonModel::program() const {
  const std::lock_guard lock(mutex_);
  return program_;
}

aneext::backends::ane::Property DaemonModel::attributes() const {
  const std::lock_guard lock(mutex_);
  return attributes_;
}

bool DaemonModel::is_cached() const {
  return !knobs().vm.on() && ::access(record_.c_str(), F_OK) == 0;
}

Failure DaemonModel::compile(bool is_mil) {
  const std::lock_guard turn(daemon_turn());
  return compile_in_turn(is_mil);
}

Failure DaemonModel::compile_in_turn(bool is_mil) {
  if (knobs().vm.on()) return Failure::no_engine();
  if (knobs().compile_exception.strikes()) return Failure::exception();
  std::this_thread::sleep_for(knobs().compile_seconds.time());
  if (knobs().compile_crashed.strikes()) return crash();
  try {
    if (knobs().compile_refused.strikes()) aneext::fail("injected");
    if (!is_mil) aneext::fail("the model's type is unknown");
    Snapshot snapshot(folder_);
    if (snapshot.files.size() - 1 > kMostWeightFiles) aneext::fail("too many weight files");
    const aneext::mil::Module module = snapshot.parse();
    require_acceptable(module);
    if (has_plant(module, Plant::Crashes)) return crash();
    if (has_plant(module, Plant::Refused)) aneext::fail("planted");
    const Bytes record = Bytes::copy_of(snapshot.record);
    aneext::write_atomically(record_, {&record, 1});
  } catch (const fs::filesystem_error& error) {
    return Failure::engine(16, error.what());
  } catch (const aneext::Error& error) {
    ++knobs().refusals;
    return Failure::compiler(error.what());
  }
  ++knobs().compiles;
  state_ = kCompiled;
  return {};
}

Failure DaemonModel::load(bool is_mil, int statistics_mask) {
  const std::lock_guard turn(daemon_turn());
  if (statistics_mask != 0 && knobs().statistics.whole() == 3)
    return Failure::engine(26, "Bad argument");
  statistics_mask_ = statistics_mask;
  Failure failure;
  try {
    failure = load_in_turn(is_mil);
  } catch (const std::exception& error) {
    failure = Failure::engine(6, cat("Program load failure: ", error.what()));
  }
  state_ = failure ? kLoadFailed : kLoaded;
  return failure;
}

Failure DaemonModel::load_in_turn(bool is_mil) {
  if (knobs().vm.on()) return Failure::no_engine();
  if (knobs().load_failed.strikes()) return Failure::engine(6, "Program load failure (0x2)");
  if (knobs().load_no_resources.strikes()) return Failure::engine(54, "No resources (0x5)");
  if (!counted_ && knobs().programs >= knobs().program_cap.whole()) {
    return Failure::engine(6, "Program load failure (0x50004)");
  }
  if (is_cached() && fs::last_write_time(folder_) > fs::last_write_time(record_))
    fs::remove(record_);
  if (!is_cached()) {
    // Without the model's type this silent compile fails, and all that the caller sees is the load.
    if (compile_in_turn(is_mil)) return Failure::engine(6, "Program load failure (0x1)");
  }
  Snapshot snapshot(folder_);
  if (snapshot.record != read_or_nothing(record_)) {
    violation("a folder and key were reused for other content, so stale weights would run");
    return Failure::engine(6, "Program load failure (0x1)");
  }
  aneext::mil::Module module = snapshot.parse();
  if (has_plant(module, Plant::Unloadable)) return Failure::engine(6, "Program load failure (0x2)");
  spoil_wrong_ops(module);
  auto program = std::make_shared<Program>(module);
  const std::lock_guard lock(mutex_);
  attributes_ = program->describe();
  program_ = std::move(program);
  if (!std::exchange(counted_, true)) ++knobs().programs;
  ++knobs().loads;
  return {};
}

Failure DaemonModel::unload() {
  const std::lock_guard turn(daemon_turn());
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Program> program = std::exchange(program_, nullptr);
  attributes_ = {};
  state_ = kUnloaded;
  if (!program) return Failure::engine(23, "Program not found");
  if (program->slots_taken > 0 || program->blocking_calls > 0) {
    violation("a program was unloaded with work in flight");
  }
  ++knobs().unloads;
  return knobs().vm.on() ? Failure::no_engine() : Failure();
}

void DaemonModel::purge() {
  ::unlink(record_.c_str());
  ++knobs().purges;
}

void sweep_daemon_cache() {
  std::error_code error;
  for (fs::directory_iterator file(daemon_cache(), error), end; !error && file != end;
       file.increment(error)) {
    const std::string record = read_or_nothing(file->path().string());
    const std::size_t line = record.find("\n/");
    const bool is_record =
        line != std::string::npos && record.find_first_not_of("0123456789") == line;
    if (is_record && ::access(record.c_str() + line + 1, F_OK) != 0) ::unlink(file->path().c_str());
  }
}

}  // namespace aneext_double
