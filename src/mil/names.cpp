#include "mil/names.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/lexer.hpp"
#include "mil/walk.hpp"

namespace aneext::mil {
namespace {

void define_constant_results(Block& block, std::unordered_set<const Value*>& defined) {
  for (Op& op : block.ops) {
    for (Block& inner : op.blocks) define_constant_results(inner, defined);
    if (op.kind == "const") defined.insert(op.results[0].get());
  }
  for (ValuePtr& result : block.results) {
    if (!result->constant || defined.contains(result.get())) continue;
    result = make_value(result->constant, result->name);
    block.ops.push_back({"const", {}, {result}});
  }
}

bool is_keyword(std::string_view name) {
  constexpr std::array<std::string_view, 14> kKeywords{
      "any", "BLOBFILE", "dict",  "false",  "func", "inf",   "list",
      "nan", "program",  "state", "tensor", "true", "tuple", "const"};
  const std::optional<DType> dtype = dtype_from_name(name);
  return (dtype && mil_name(*dtype) == name) ||
         std::ranges::find(kKeywords, name) != kKeywords.end();
}

std::string nearest_identifier(std::string_view hint) {
  std::string name(hint.substr(0, 120));
  for (char& c : name) {
    if (!is_identifier(std::string{'_', c})) c = '_';
  }
  return is_identifier(name) && !is_keyword(name) ? name : "v" + name;
}

class NameTable {
 public:
  /// Gives `value` exactly this name, if it has none yet and the name is legal and free.
  void claim(const Value* value, const std::string& name) {
    if (names_.contains(value) || !is_identifier(name)) return;
    if (taken_.insert(name).second) names_.emplace(value, name);
  }

  void derive(const Value* value, std::string_view hint) {
    if (names_.contains(value)) return;
    const std::string stem = nearest_identifier(hint);
    claim(value, stem);
    while (!names_.contains(value)) claim(value, cat(stem, "_", ++suffixes_[stem]));
  }

  Names take() { return std::move(names_); }

 private:
  Names names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
};

}  // namespace

void define_results(Function& function) {
  std::unordered_set<const Value*> defined;
  define_constant_results(function.body, defined);
  std::unordered_set<ValuePtr> returned;
  for (ValuePtr& result : function.body.results) {
    if (returned.insert(result).second) continue;
    const ValuePtr copy = make_value(result->type, result->name);
    function.body.ops.push_back({"identity", {{"x", result}}, {copy}});
    result = copy;
  }
}

Names assign_names(const Function& function) {
  using Hint = std::pair<const Value*, const std::string*>;
  std::vector<Hint> ports;
  const Block& body = function.body;
  for (std::size_t i = 0; i < body.params.size(); ++i) {
    const bool named = i < function.inputs.size();
    ports.emplace_back(body.params[i].get(),
                       named ? &function.inputs[i].name : &body.params[i]->name);
  }
  for (std::size_t i = 0; i < body.results.size(); ++i) {
    const bool named = i < function.outputs.size();
    ports.emplace_back(body.results[i].get(),
                       named ? &function.outputs[i] : &body.results[i]->name);
  }
  std::vector<Hint> inner;
  for_each_op(body, [&](const Op& op) {
    for (const ValuePtr& result : op.results) {
      inner.emplace_back(result.get(), result->name.empty() ? &op.kind : &result->name);
    }
    for (const Block& block : op.blocks) {
      for (const ValuePtr& param : block.params) inner.emplace_back(param.get(), &param->name);
    }
  });

  NameTable table;
  for (const auto& [value, hint] : ports) table.claim(value, *hint);
  for (const auto& [value, hint] : ports) table.derive(value, *hint);
  for (const auto& [value, hint] : inner) {
    if (!is_keyword(value->name)) table.claim(value, value->name);
  }
  for (const auto& [value, hint] : inner) table.derive(value, *hint);
  return table.take();
}

}  // namespace aneext::mil
