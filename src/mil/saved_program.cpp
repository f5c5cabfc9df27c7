#include "mil/saved_program.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <optional>
#include <utility>

#include "core/file_lock.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "mil/calibration.hpp"
#include "mil/manifest.hpp"
#include "mil/parser.hpp"
#include "mil/weights.hpp"

namespace aneext::mil {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

[[noreturn]] void explain_missing_text(const fs::path& folder) {
  const std::string name = quote(folder.string());
  if (is_present(folder / "model.espresso.net")) {
    fail(name, " is a compiled NeuralNetwork (Espresso) model, which holds no MIL. Convert the ",
         "original model again with coremltools.convert(..., convert_to=\"mlprogram\")");
  }
  if (is_present(folder / "model0")) {
    fail(name, " is a pipeline; compile its stages one by one, starting with the folder model0");
  }
  if (is_present(folder / "Manifest.json")) {
    fail(name, " is an .mlpackage. Read it in Python; program.save() then writes a folder for C++");
  }
  fail("the folder ", name, " holds no model.mil");
}

Bytes map_text(const fs::path& path) {
  Bytes text = Bytes::map_file(path.string());
  refuse_lfs_pointer(text.text(), path.string());
  return text;
}

// 0 for a missing file. A file that is mapped keeps its number, so no other can be given it.
ino_t file_number(const fs::path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

/// Reads a folder's `model.mil`, with the manifest if there is one.
Module read_folder(const fs::path& text_path, const fs::path& manifest_path, WeightFiles& weights) {
  // Each save replaces the manifest before any other file.
  const ino_t before = file_number(manifest_path);
  const Bytes manifest_text = before != 0 ? map_text(manifest_path) : Bytes();
  std::optional<Manifest> manifest;
  if (before != 0) manifest.emplace(manifest_text.text(), manifest_path.string(), weights);
  Module module = parse(map_text(text_path).text(), text_path.string(), &weights);
  if (file_number(manifest_path) != before) {
    fail(quote(text_path.string()), " was saved again while it was being read; read it again");
  }
  if (manifest) module = manifest->apply(std::move(module));
  return module;
}

/// Makes the saves to one folder take turns, where its file system has locks.
class SaveLock {
 public:
  explicit SaveLock(const fs::path& folder) : path_((folder / ".aneext-saving.lock").string()) {
    std::error_code ignored;
    fs::create_directories(folder, ignored);
    try {
      // The holder removes the file, so a wait can end with nothing.
      for (int wait = 0; !lock_ && wait < kWaits; ++wait) {
        lock_ = FileLock::take(path_, FileLock::Mode::Exclusive);
      }
    } catch (const Error&) {
      return;  // If the folder cannot be written, the save says so.
    }
  }
  SaveLock(const SaveLock&) = delete;
  SaveLock& operator=(const SaveLock&) = delete;
  ~SaveLock() { ::unlink(path_.c_str()); }

 private:
  static constexpr int kWaits = 100'000;  // Ends the loop where no file can be made.

  std::string path_;
  std::optional<FileLock> lock_;
};

void write_saved_files(const std::vector<ModelFile>& files, const fs::path& folder) {
  const fs::path staging = folder / ".aneext-saving";
  try {
    for (const ModelFile& file : files) write_file(staging.string(), file);
    // A program that was built in memory can pass the limits on text.
    load(staging.string());
    // Renames cannot replace several files at once, so a reader must see when it has a mixture.
    write_file(folder.string(), unfinished_manifest());
    for (const ModelFile& file : files) {
      fs::create_directories((folder / file.path).parent_path());
      fs::rename(staging / file.path, folder / file.path);
    }
    fs::remove_all(staging);
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove_all(staging, ignored);
    fail<Error>("cannot save to ", quote(folder.string()), ": ", error.what());
  }
}

}  // namespace

Module load(const std::string& path, const std::map<std::string, Bytes>& weights) {
  if (path.find('\0') != std::string::npos) fail("the path ", quote(path), " has a null character");
  std::error_code ignored;
  fs::path text_path(path);
  if (fs::is_directory(text_path, ignored)) {
    if (!is_present(text_path / kModelText)) explain_missing_text(text_path);
    text_path /= kModelText;
  }
  const fs::path folder = text_path.has_parent_path() ? text_path.parent_path() : ".";
  WeightFiles files(folder.string(), weights);
  if (text_path.filename() != kModelText) {
    return parse(map_text(text_path).text(), text_path.string(), &files);
  }
  return read_folder(text_path, folder / kManifestFile, files);
}

std::vector<ModelFile> to_saved_files(const Function& function) {
  Module plain{.functions = {function}};
  set_calibration(plain.functions[0].attributes, {});
  std::vector<ModelFile> files = to_files(std::move(plain));
  for (ModelFile& file : manifest_files(function)) files.push_back(std::move(file));
  return files;
}

Module from_saved_files(const std::map<std::string, Bytes>& files) {
  for (const char* needed : {kModelText, kManifestFile}) {
    if (!files.contains(needed)) fail("the saved program has no ", needed);
  }
  WeightFiles weights("", files);
  const Manifest manifest(files.at(kManifestFile).text(), kManifestFile, weights);
  return manifest.apply(parse(files.at(kModelText).text(), kModelText, &weights));
}

void save(const Function& function, const std::string& folder) {
  if (folder.empty() || folder.find('\0') != std::string::npos) {
    fail<InputError>("cannot save to ", quote(folder), ": it is no path");
  }
  const std::vector<ModelFile> files = to_saved_files(function);
  const fs::path root(folder);
  const SaveLock lock(root);
  for (const ModelFile& file : files) {
    if (is_present(root / file.path) && !is_present(root / kManifestFile)) {
      fail<InputError>("cannot save to ", quote(folder), ": its ", file.path,
                       " was not saved by aneext and would be lost");
    }
  }
  write_saved_files(files, root);
}

}  // namespace aneext::mil
