#include "backends/ane/loaded_model.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <thread>

#include "backends/ane/failures.hpp"
#include "backends/ane/system.hpp"
#include "core/file_lock.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Bytes source_file(const ModelSource& source, const std::string& path) {
  return Bytes::map_file(cat(source.folder, "/", path));
}

Model make_model(const ModelSource& source, bool in_memory) {
  if (!in_memory) return Model::at_folder(source.folder, source.key);
  if (const SelectorCheck* problem = first_problem(feature::kMemoryRoute)) {
    fail<DeviceError>("the in-memory route is not available: ", problem->method, " has changed");
  }
  std::map<std::string, Bytes> weights;
  for (const std::string& path : source.weight_files) {
    weights.emplace("@model_path/" + path, source_file(source, path));
  }
  return Model::in_memory(source_file(source, "model.mil"), weights);
}

// Identical in-memory models share one folder, across processes too, and unloading deletes it.
std::optional<FileLock> lock_scratch_folders() {
  return FileLock::take(cat(temporary_folder(), "/aneext-in-memory-", ::getuid(), ".lock"),
                        FileLock::Mode::Exclusive);
}

bool starts_in_memory(const ModelSource& source) {
  const char* route = std::getenv("ANEEXT_ROUTE");
  return source.in_memory || !has_feature(feature::kFolderRoute) ||
         (route != nullptr && std::string_view(route) == "memory");
}

std::unique_ptr<LoadedModel> load_by_either_route(const ModelSource& source, bool in_memory) {
  try {
    return std::make_unique<LoadedModel>(source, in_memory);
  } catch (const DeviceError& error) {
    if (in_memory || !is_route_failure(error) || !has_feature(feature::kMemoryRoute)) throw;
  }
  return std::make_unique<LoadedModel>(source, true);
}

}  // namespace

std::unique_ptr<LoadedModel> LoadedModel::load(const ModelSource& source) {
  // Apple's calls cannot be interrupted, so they run on a thread that we can walk away from (R46).
  std::packaged_task<std::unique_ptr<LoadedModel>()> task(
      [source, in_memory = starts_in_memory(source)] {
        return load_by_either_route(source, in_memory);
      });
  auto result = task.get_future();
  std::thread worker(std::move(task));
  const auto start = std::chrono::steady_clock::now();
  try {
    while (result.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      source.check_interrupt();
      if (seconds_since(start) > source.timeout_seconds) {
        fail<DeviceError>("Apple's compiler did not finish in ", source.timeout_seconds,
                          " s; ANEEXT_COMPILE_TIMEOUT sets the limit");
      }
    }
  } catch (...) {
    worker.detach();
    throw;
  }
  worker.join();
  return result.get();
}

LoadedModel::LoadedModel(const ModelSource& source, bool in_memory)
    : lease_(source.lease), model_(make_model(source, in_memory)), temporary_(source.temporary) {
  if (in_memory) {
    load_from_memory(source);
  } else {
    load_from_folder(source);
  }
}

LoadedModel::~LoadedModel() {
  if (is_forked_child()) return;
  try {
    const auto lock = model_.is_in_memory() ? lock_scratch_folders() : std::nullopt;
    model_.unload();
    // An in-memory model's folder is new each time, so Apple never reuses what it compiled.
    if (temporary_ || model_.is_in_memory()) model_.purge();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Releasing the model is all that is left to do, and the daemon cleans up when we exit.
  }
}

void LoadedModel::compile() {
  const auto start = std::chrono::steady_clock::now();
  retry_if_transient([&] { model_.compile(); });
  compile_seconds_ = seconds_since(start);
}

void LoadedModel::load_compiled() const {
  try {
    retry_if_transient([&] { model_.load(); });
  } catch (const DeviceError& error) {
    if (!is_exhaustion(error)) throw;
    throw with_advice(error,
                      "the engine has no room for another program (about 126 fit, over all "
                      "processes, and fewer large ones), so close those that you no longer need");
  }
}

void LoadedModel::load_from_folder(const ModelSource& source) {
  if (model_.is_compiled()) {
    try {
      if (!source.recompile) return load_compiled();
    } catch (const DeviceError& error) {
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
