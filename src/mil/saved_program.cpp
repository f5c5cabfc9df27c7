#include "mil/saved_program.hpp"

#include <filesystem>
#include <optional>
#include <utility>

#include "core/files.hpp"
#include "core/text.hpp"
#include "mil/calibration.hpp"
#include "mil/file_kind.hpp"
#include "mil/folder_update.hpp"
#include "mil/manifest.hpp"
#include "mil/mapped_constants.hpp"
#include "mil/parser.hpp"
#include "mil/unrounded.hpp"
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
  refuse_failed_download(text.text(), path.string());
  return text;
}

StoredModel read_mil(const Bytes& text, const fs::path& path, WeightFiles& weights) {
  require_mil(kind_of_content(text.text()), path.string());
  Module module = parse(text.text(), path.string(), &weights);
  text.require_unchanged();
  return {std::move(module), text, weights.files()};
}

/// Reads a folder's `model.mil`, with the manifest if there is one.
StoredModel read_folder(const fs::path& text_path, const fs::path& folder,
                        const std::map<std::string, Bytes>& given) {
  const std::map<std::string, Bytes> committed = committed_files(folder);
  const auto has = [&](const char* name) {
    return committed.contains(name) || is_present(folder / name);
  };
  const auto content = [&](const char* name) {
    return committed.contains(name) ? committed.at(name) : map_text(folder / name);
  };
  if (!has(kModelText)) explain_missing_text(folder);
  WeightFiles weights(folder.string(), given);
  weights.add(committed);
  std::optional<Manifest> manifest;
  if (has(kManifestFile))
    manifest.emplace(content(kManifestFile).text(), (folder / kManifestFile).string(), weights);
  StoredModel model = read_mil(content(kModelText), text_path, weights);
  if (manifest) model.module = manifest->apply(std::move(model.module));
  return model;
}

}  // namespace

StoredModel load(const std::string& path, const std::map<std::string, Bytes>& weights) {
  if (path.find('\0') != std::string::npos) fail("the path ", quote(path), " has a null character");
  std::error_code ignored;
  fs::path text_path(path);
  if (fs::is_directory(text_path, ignored)) text_path /= kModelText;
  const fs::path folder = text_path.has_parent_path() ? text_path.parent_path() : ".";
  if (text_path.filename() != kModelText || !fs::is_directory(folder, ignored)) {
    WeightFiles files(folder.string(), weights);
    return read_mil(map_text(text_path), text_path, files);
  }
  constexpr int kMaxReadings = 20;
  for (int reading = 0; reading < kMaxReadings; ++reading) {
    const FolderVersion version(folder);
    try {
      StoredModel model = read_folder(text_path, folder, weights);
      if (version.is_current()) return model;
    } catch (const Error&) {
      if (version.is_current()) throw;
    }
  }
  fail(quote(text_path.string()), " was saved again each time that it was being read");
}

std::vector<ModelFile> to_saved_files(const Function& function) {
  Module plain{.functions = {function}};
  set_calibration(plain.functions[0].attributes, {});
  spell_out_rounding(plain.functions[0].body);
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
  const std::vector<ModelFile> files =
      files_of(function).read([&] { return to_saved_files(function); });
  const fs::path root(folder);
  try {
    const FolderUpdate update(root);
    for (const ModelFile& file : files) {
      if (is_present(root / file.path) && !is_present(root / kManifestFile))
        fail<InputError>("its ", file.path, " was not saved by aneext and would be lost");
    }
    // A program that was built in memory can pass the limits on text.
    load(update.stage(files).string());
    update.commit();
  } catch (const InputError& error) {
    fail<InputError>("cannot save to ", quote(folder), ": ", error.what());
  } catch (const std::exception& error) {
    fail<Error>("cannot save to ", quote(folder), ": ", error.what());
  }
}

}  // namespace aneext::mil
