#include "backends/ane/recipe.hpp"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "core/limits.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/names.hpp"
#include "mil/parser.hpp"
#include "mil/walk.hpp"
#include "mil/weights.hpp"

namespace aneext::backends::ane {
namespace {

std::vector<Port> ports_of(const std::vector<mil::ValuePtr>& values, const mil::Names& names) {
  std::vector<Port> ports;
  for (const mil::ValuePtr& value : values) {
    const mil::Type& type = value->type;
    const std::string& name = names.at(value.get());
    if (!(type.is_tensor() || type.is_state()) || !is_static(type.shape)) {
      fail<DeviceError>("the engine's ports are tensors of fixed shapes, and ", quote(name), " is ",
                        to_string(type));
    }
    ports.push_back({name, type.dtype, type.shape, type.is_state()});
  }
  return ports;
}

Recipe with_ports(Recipe recipe) {
  mil::Function spelled = recipe.function;
  const std::size_t inputs = spelled.body.params.size();
  const std::size_t outputs = spelled.body.results.size();
  if (inputs == 0 || outputs == 0 || inputs + outputs > limits::kEnginePorts) {
    fail<DeviceError>("the engine takes at least one input and one output, and ",
                      limits::kEnginePorts, " in all, not ", inputs, " and ", outputs);
  }
  mil::define_results(spelled);
  const mil::Names names = mil::assign_names(spelled);
  recipe.inputs = ports_of(spelled.body.params, names);
  recipe.outputs = ports_of(spelled.body.results, names);
  return recipe;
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

Recipe recipe_for(mil::Function function) {
  function.name = "main";
  function.opset = "ios18";
  function.attributes.clear();
  std::vector<mil::ModelFile> files = mil::to_files({.version = "1.3", .functions = {function}});
  return with_ports({std::move(function), "MIL 1.3", std::move(files)});
}

Recipe verbatim_recipe(const ModelText& model) {
  mil::WeightFiles weights("", model.weights);
  const mil::Module module = mil::parse(model.text.text(), "model.mil", &weights);
  std::vector<mil::ModelFile> files{{"model.mil", {model.text}}};
  for (const std::string& path : blob_paths(module)) {
    require_plain_path(path);
    const std::string relative = mil::relative_blob_path(path);
    files.push_back({relative, {weights.files().at(relative)}});
  }
  return with_ports({module.function(model.function), "the text as written", std::move(files)});
}

}  // namespace aneext::backends::ane
