#include "mil/model_files.hpp"

#include <unordered_map>

#include "core/files.hpp"
#include "core/text.hpp"
#include "mil/blob_writer.hpp"
#include "mil/composite.hpp"
#include "mil/names.hpp"
#include "mil/printer.hpp"

namespace aneext::mil {
namespace {

/// Gives each constant of a function a `const` op ahead of its first use.
class ConstantHoister {
 public:
  explicit ConstantHoister(BlobWriter& blobs) : blobs_(blobs) {}

  void hoist(Block& block) {
    std::vector<Op> ops;
    for (Op& op : block.ops) {
      if (op.kind == "const") continue;
      for (Argument& argument : op.args) {
        for (ValuePtr& value : argument.values) {
          if (!value->constant) continue;
          // The operands of a compressed weight stay inside its op.
          value = op.is_constexpr() ? make_value(blobs_.store(value->constant))
                                    : define(value, argument.name, ops);
        }
      }
      for (Block& inner : op.blocks) hoist(inner);
      ops.push_back(std::move(op));
    }
    for (ValuePtr& result : block.results) {
      if (result->constant) result = define(result, "constant", ops);
    }
    for (const Op& op : ops) {
      if (op.kind == "const") in_scope_.erase(op.results[0]->constant);
    }
    block.ops = std::move(ops);
  }

 private:
  ValuePtr define(const ValuePtr& value, const std::string& role, std::vector<Op>& ops) {
    const ConstantPtr stored = blobs_.store(value->constant);
    ValuePtr& variable = in_scope_[stored];
    if (!variable) {
      variable = make_value(stored, value->name.empty() ? role : value->name);
      ops.push_back({"const", {}, {variable}});
    }
    return variable;
  }

  BlobWriter& blobs_;
  std::unordered_map<ConstantPtr, ValuePtr> in_scope_;
};

void name_ops(Block& block, const Names& names, int& unnamed) {
  for (Op& op : block.ops) {
    // No identifier has a colon, so these names cannot collide.
    const std::string name =
        op.results.empty() ? cat(op.kind, ":", unnamed++) : names.at(op.results[0].get());
    op.attributes = {{"name", make_string(name)}};
    for (Block& inner : op.blocks) name_ops(inner, names, unnamed);
  }
}

// The versions of Apple's tools whose dialect this is. Every program known to run through the
// daemon names some (R1).
Attribute build_info() {
  Constant info{{.kind = Type::Kind::Dict, .elements = {{DType::String}, {DType::String}}}};
  for (const char* text : {"coremlc-component-MIL", "3510.2.1", "coremlc-version", "3505.4.1"})
    info.items.push_back(make_string(text));
  return {"buildInfo", std::make_shared<const Constant>(std::move(info))};
}

}  // namespace

std::vector<ModelFile> to_files(Module module) {
  BlobWriter blobs("weight");
  for (Function& function : module.functions) {
    expand_composites(function.body);
    ConstantHoister(blobs).hoist(function.body);
    define_results(function);
    int unnamed = 0;
    name_ops(function.body, assign_names(function), unnamed);
  }
  if (module.attributes.empty()) module.attributes.push_back(build_info());
  std::vector<ModelFile> files = blobs.take_files();
  files.insert(files.begin(), {kModelText, {Bytes::copy_of(print(module))}});
  return files;
}

void write_file(const std::string& folder, const ModelFile& file) {
  write_atomically(cat(folder, "/", file.path), file.pieces);
}

}  // namespace aneext::mil
