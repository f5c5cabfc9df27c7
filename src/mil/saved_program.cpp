#include "mil/saved_program.hpp"

#include <filesystem>

#include "core/files.hpp"
#include "core/text.hpp"
#include "mil/manifest.hpp"
#include "mil/parser.hpp"
#include "mil/weights.hpp"

namespace aneext::mil {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModelText = "model.mil";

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

void write_saved_files(const std::vector<ModelFile>& files, const fs::path& folder) {
  const fs::path staging = folder / ".aneext-saving";
  try {
    for (const ModelFile& file : files) write_file(staging.string(), file);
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
  const Bytes text = Bytes::map_file(text_path.string());
  refuse_lfs_pointer(text.text(), text_path.string());
  WeightFiles files(folder.string(), weights);
  const fs::path manifest_path = folder / kManifestFile;
  if (text_path.filename() != kModelText || !is_present(manifest_path)) {
    return parse(text.text(), text_path.string(), &files);
  }
  const Bytes manifest_text = Bytes::map_file(manifest_path.string());
  refuse_lfs_pointer(manifest_text.text(), manifest_path.string());
  const Manifest manifest(manifest_text.text(), manifest_path.string(), files);
  return manifest.apply(parse(text.text(), text_path.string(), &files));
}

std::vector<ModelFile> to_saved_files(const Function& function) {
  std::vector<ModelFile> files = to_files(Module{.functions = {function}});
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
  for (const ModelFile& file : files) {
    if (is_present(root / file.path) && !is_present(root / kManifestFile)) {
      fail<InputError>("cannot save to ", quote(folder), ": its ", file.path,
                       " was not saved by aneext and would be lost");
    }
  }
  write_saved_files(files, root);
}

}  // namespace aneext::mil
