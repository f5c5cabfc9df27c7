#include "backends/ane/driver/loaded_model.hpp"

#include <unistd.h>

#include <filesystem>

#include "backends/ane/driver/daemon_call.hpp"
#include "backends/ane/driver/failures.hpp"
#include "backends/ane/driver/system.hpp"
#include "core/file_lock.hpp"
#include "core/files.hpp"
#include "core/stopwatch.hpp"
#include "core/text.hpp"
#include "mil/constant.hpp"

namespace aneext::backends::ane {
namespace {

Bytes source_file(const ModelSource& source, const std::string& path) {
  return Bytes::map_file(cat(source.folder, "/", path));
}

std::string_view feature_of(Route route) {
  return route == Route::Folder ? feature::kFolderRoute : feature::kMemoryRoute;
}

Model make_model(const ModelSource& source) {
  if (const SelectorCheck* problem = first_problem(feature_of(source.route))) {
    fail<DeviceError>("the ", problem->feature, " is not available: ", problem->method,
                      " has changed");
  }
  if (source.route == Route::Folder) return Model::at_folder(source.folder, source.key);
  std::map<std::string, Bytes> weights;
  for (const std::string& path : source.weight_files) {
    weights.emplace(cat(mil::kModelPath, path), source_file(source, path));
  }
  return Model::in_memory(source_file(source, "model.mil"), weights);
}

// Identical in-memory models share one folder, across processes too, and unloading deletes it.
std::optional<FileLock> lock_scratch_folders() {
  return FileLock::take(cat(temporary_folder(), "/aneext-in-memory-", ::getuid(), ".lock"),
                        FileLock::Mode::Exclusive);
}

std::unique_ptr<LoadedModel> load_now(const ModelSource& source) {
  try {
    return std::make_unique<LoadedModel>(source);
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    // The folder route touches no file.
    fail<DeviceError>("the in-memory route goes through a temporary folder, and ", error.what());
  }
}

void unload_model(const Model& model, bool temporary) {
  std::optional<FileLock> lock;
  try {
    if (model.is_in_memory()) lock = lock_scratch_folders();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // A program left loaded would hold one of the machine's few places.
  }
  model.unload();
  // An in-memory model's folder is new each time, so Apple never reuses what it compiled.
  if (temporary || model.is_in_memory()) model.purge();
}

}  // namespace

bool has_route(Route route) { return has_feature(feature_of(route)); }

std::unique_ptr<LoadedModel> LoadedModel::load(const ModelSource& source) {
  const auto require_in_time = [&](double seconds, std::string_view what) {
    if (seconds <= source.timeout_seconds) return;
    fail<CompileTimeout>("Apple's compiler ", what, " in ", source.timeout_seconds,
                         " s; ANEEXT_COMPILE_TIMEOUT sets the limit");
  };
  require_in_time(abandoned_call_seconds().value_or(0),
                  "is still busy with an earlier program, which it did not finish");
  const auto loaded = std::make_shared<std::unique_ptr<LoadedModel>>();
  call_daemon([loaded, source] { *loaded = load_now(source); },
              [&](double seconds) {
                source.check_interrupt();
                require_in_time(seconds, "did not finish");
              });
  return std::move(*loaded);
}

LoadedModel::LoadedModel(const ModelSource& source)
    : lease_(source.lease), model_(make_model(source)), temporary_(source.temporary) {
  if (model_.is_in_memory()) {
    load_from_memory(source);
  } else {
    load_from_folder(source);
  }
}

LoadedModel::~LoadedModel() {
  if (is_forked_child()) return;
  try {
    call_daemon([lease = std::move(lease_), model = std::move(model_),
                 temporary = temporary_] { unload_model(model, temporary); },
                [](double) {
                  if (abandoned_call_seconds()) throw DeviceError("the daemon is still compiling");
                });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The unload follows that compile, or has failed. The daemon cleans up when we exit.
  }
}

void LoadedModel::compile() {
  const Stopwatch watch;
  retry_if_transient([&] { model_.compile(); });
  compile_seconds_ = watch.seconds();
}

// No public project loads with the statistics mask, so a system may refuse it.
void LoadedModel::load_compiled() {
  for (has_statistics_ = has_feature(feature::kStatistics);; has_statistics_ = false) {
    try {
      return retry_if_transient([&] { model_.load(has_statistics_); });
    } catch (const DeviceError& error) {
      if (has_statistics_ && cause_of(error) == Cause::Unknown) continue;
      if (!is_exhaustion(error)) throw;
      throw DeviceError(
          cat(error.what(),
              "; the engine has no room for another program (about 126 fit, over all "
              "processes, and fewer large ones), so close those that you no longer need"),
          error.domain(), error.code(), error.text());
    }
  }
}

void LoadedModel::load_from_folder(const ModelSource& source) {
  if (model_.is_compiled()) {
    try {
      if (!source.recompile) return load_compiled();
    } catch (const DeviceError& error) {
      // Apple can keep a compiled program that it cannot load.
      if (is_exhaustion(error)) throw;
    }
    model_.purge();
  }
  compile();
  load_compiled();
}

void LoadedModel::load_from_memory(const ModelSource& source) {
  const std::string folder = model_.scratch_folder();
  const auto lock = lock_scratch_folders();
  try {
    std::vector<std::string> paths = source.weight_files;
    paths.emplace_back("model.mil");
    for (const std::string& path : paths) {
      const Bytes content = source_file(source, path);
      write_atomically(cat(folder, "/", path), {&content, 1});
    }
    compile();
    load_compiled();
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
    throw;
  }
}

}  // namespace aneext::backends::ane
