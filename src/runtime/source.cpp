#include "runtime/source.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>
#include <vector>

#include "core/text.hpp"
#include "core/warning.hpp"
#include "mil/calibration.hpp"
#include "mil/file_kind.hpp"
#include "mil/model_files.hpp"
#include "mil/parser.hpp"
#include "mil/saved_program.hpp"
#include "mil/weights.hpp"

namespace aneext::runtime {
namespace {

// A misspelt path would otherwise leave the folder's own weights in use, with no sign of it.
void warn_of_unknown_weights(const Files& weights, std::string_view text,
                             const std::filesystem::path& folder) {
  for (const auto& entry : weights) {
    const std::string& path = entry.first;
    const std::string relative = mil::relative_blob_path(path);
    const auto is_named_after = [&](std::string_view prefix) {
      return text.find(cat("\"", prefix, relative, "\"")) != std::string_view::npos;
    };
    // A saved program names the file of its parameters only in its manifest.
    std::error_code ignored;
    const bool is_file = std::filesystem::is_regular_file(folder / relative, ignored);
    if (is_file || is_named_after(mil::kModelPath) || is_named_after("")) continue;
    warn(cat("the weights ", quote(path), " are not used: the model reads no such file"));
  }
}

// The samples were judged with other weights, perhaps, so the guard must check the first run.
void doubt_calibration(mil::Module& module) {
  for (mil::Function& function : module.functions) {
    mil::Calibration calibration = mil::calibration_in(function.attributes);
    if (calibration.ranges.empty()) continue;
    calibration.is_provisional = true;
    mil::set_calibration(function.attributes, calibration);
  }
}

}  // namespace

Source Source::from_text(Bytes text, Files weights) {
  mil::require_mil(mil::kind_of_content(text.text()), "<text>");
  mil::WeightFiles files("", weights);
  auto module = std::make_shared<mil::Module>(mil::parse(text.text(), "<text>", &files));
  if (!weights.empty()) doubt_calibration(*module);
  return {std::move(module), {std::move(text), std::move(weights)}};
}

Source Source::from_path(const std::string& path, const Files& weights) {
  mil::StoredModel model = mil::load(path, weights);
  if (!weights.empty()) doubt_calibration(model.module);
  std::error_code ignored;
  const std::filesystem::path named(path);
  const bool is_folder = std::filesystem::is_directory(named, ignored);
  warn_of_unknown_weights(weights, model.text.text(), is_folder ? named : named.parent_path());
  return {std::make_shared<mil::Module>(std::move(model.module)),
          {std::move(model.text), std::move(model.weights)}};
}

backends::ModelText Source::as_written(const mil::Function& function) const {
  backends::ModelText program = written;
  program.function = function.name;
  if (!program.text.empty()) return program;
  for (const mil::ModelFile& file : mil::to_files({.functions = {function}})) {
    std::vector<std::byte> content;
    for (const Bytes& piece : file.pieces) {
      content.insert(content.end(), piece.data(), piece.data() + piece.size());
    }
    (file.path == "model.mil" ? program.text : program.weights[file.path]) =
        Bytes::adopt(std::move(content));
  }
  return program;
}

bool is_mil_text(const std::string& source) {
  std::error_code ignored;
  const bool looks_like_text = source.empty() || source.starts_with("program(") ||
                               source.find_first_of("\n\r{") != std::string::npos;
  // In C++ a string is also how one holds the content of a binary file.
  const bool is_content = std::ranges::any_of(source, [](unsigned char c) { return c < '\t'; }) &&
                          mil::kind_of_content(source).name != "binary";
  if (is_content) return true;
  return looks_like_text && !std::filesystem::exists(source, ignored);
}

}  // namespace aneext::runtime
