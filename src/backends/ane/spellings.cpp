#include "backends/ane/spellings.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <set>
#include <string_view>

#include "backends/cpu/backend.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "mil/walk.hpp"
#include "mil/weights.hpp"

namespace aneext::backends::ane {
namespace {

using mil::WeightForm;

bool is_newer_than_ios16(const mil::Op& op) {
  constexpr std::array<std::string_view, 6> kNewer{"dequantize",   "quantize",
                                                   "read_state",   "scaled_dot_product_attention",
                                                   "slice_update", "write_state"};
  return std::ranges::find(kNewer, op.kind) != kNewer.end();
}

/// `function` in the ios16 op set, with its weights expanded, since few compressed forms are there.
std::optional<mil::Function> in_ios16(mil::Function function) {
  mil::Substitution expanded;
  std::vector<mil::Op> ops;
  for (mil::Op& op : function.body.ops) {
    if (is_newer_than_ios16(op)) return std::nullopt;
    mil::substitute(op, expanded);
    if (!op.is_constexpr()) {
      ops.push_back(std::move(op));
      continue;
    }
    const std::vector<mil::ConstantPtr> values = cpu::evaluate(op);
    for (std::size_t i = 0; i < values.size(); ++i) {
      expanded[op.results[i]] = mil::make_value(values[i], op.results[i]->name);
    }
  }
  for (mil::ValuePtr& result : function.body.results) {
    if (const auto found = expanded.find(result); found != expanded.end()) result = found->second;
  }
  function.body.ops = std::move(ops);
  function.opset = "ios16";
  return function;
}

std::vector<mil::ModelFile> spell(const mil::Function& function, bool old_dialect,
                                  WeightForm form) {
  std::optional<mil::Function> spelled = old_dialect ? in_ios16(function) : function;
  if (!spelled) return {};
  spelled->name = "main";
  spelled->attributes.clear();
  if (!old_dialect) spelled->opset = "ios18";
  mil::Module module{.version = old_dialect ? "1.0" : "1.3"};
  module.functions.push_back(std::move(*spelled));
  std::vector<mil::ModelFile> files = mil::to_files(std::move(module), form);
  const bool shares_no_file = files.size() <= 2;
  if (form == WeightForm::FilePerWeight && shares_no_file) files.clear();
  return files;
}

std::set<std::string> blob_paths(const mil::Module& module) {
  std::set<std::string> paths;
  const auto collect = [&](const mil::ValuePtr& value) {
    if (value->constant && value->constant->blob) paths.insert(value->constant->blob->path);
  };
  for (const mil::Function& function : module.functions) {
    mil::for_each_op(function.body, [&](const mil::Op& op) {
      mil::for_each_operand(op, collect);
      for (const mil::ValuePtr& result : op.results) collect(result);
    });
  }
  return paths;
}

// Apple's compiler resolves the path, and we write to it: neither may leave the folder.
void require_plain_path(const std::string& path) {
  const std::filesystem::path relative(mil::relative_blob_path(path));
  const bool is_plain = relative.is_relative() && relative.has_filename() &&
                        *relative.begin() != "model.mil" &&
                        std::none_of(relative.begin(), relative.end(),
                                     [](const auto& part) { return part == "." || part == ".."; });
  if (!path.starts_with(mil::kModelPath) || !is_plain || path.find('\0') != std::string::npos) {
    fail("with verbatim=True a weight file needs a plain path under @model_path/, not ",
         quote(path));
  }
}

}  // namespace

std::vector<Spelling> spellings_of(const mil::Function& function) {
  const auto files = [&function](bool old_dialect, WeightForm form) {
    return [&function, old_dialect, form] { return spell(function, old_dialect, form); };
  };
  return {{"MIL 1.3", files(false, WeightForm::OneFile)},
          {"MIL 1.3 with a file per weight", files(false, WeightForm::FilePerWeight)},
          {"MIL 1.0", files(true, WeightForm::OneFile)},
          {"MIL 1.0 with a file per weight", files(true, WeightForm::FilePerWeight)},
          {"MIL 1.3 by the in-memory route", files(false, WeightForm::OneFile), true}};
}

Spelling verbatim_spelling(const ModelText& model, const mil::Module& module) {
  std::vector<mil::ModelFile> files{{"model.mil", {model.text}}};
  for (const std::string& path : blob_paths(module)) {
    require_plain_path(path);
    const std::string relative = mil::relative_blob_path(path);
    const auto given = std::ranges::find_if(model.weights, [&](const auto& weight) {
      return mil::relative_blob_path(weight.first) == relative;
    });
    files.push_back(
        {relative,
         {given != model.weights.end() ? given->second
                                       : Bytes::map_file(path_inside(model.folder, relative))}});
  }
  return {"the text as written", [files] { return files; }};
}

}  // namespace aneext::backends::ane
