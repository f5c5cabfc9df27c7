#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/prepare/prepare.hpp"

namespace aneext::compiler {

std::vector<std::size_t> unfold_states(Code& code) {
  const auto is_access = [](const Op& op) {
    return op.kind == "read_state" || op.kind == "write_state";
  };
  std::unordered_map<ValuePtr, ValuePtr> current;
  for (const ValuePtr& param : code.params) {
    if (!param->type.is_state()) continue;
    current[param] = mil::make_value(mil::Type{param->type.dtype, param->type.shape}, param->name);
  }
  for (const Node& node : code.nodes) {
    if (current.empty()) return {};
    if (is_access(node.op)) continue;
    mil::for_each_operand(node.op, [&](const ValuePtr& value) { current.erase(value); });
  }

  const Values declared = code.params;
  for (ValuePtr& param : code.params) {
    if (current.contains(param)) param = current[param];
  }
  mil::Substitution reads;
  std::deque<Node> kept;
  for (Node& node : code.nodes) {
    mil::substitute(node.op, reads);
    if (!is_access(node.op) || !current.contains(node.op.input("input"))) {
      kept.push_back(std::move(node));
    } else if (node.op.kind == "write_state") {
      current[node.op.input("input")] = node.op.input("data");
    } else {
      reads[node.op.results[0]] = current[node.op.input("input")];
    }
  }
  code.nodes = std::move(kept);
  for (ValuePtr& result : code.results) {
    if (reads.contains(result)) result = reads[result];
  }

  std::vector<std::size_t> written;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    if (!current.contains(declared[i]) || current[declared[i]] == code.params[i]) continue;
    written.push_back(i);
    code.results.push_back(current[declared[i]]);
  }
  remove_dead_nodes(code);
  return written;
}

}  // namespace aneext::compiler
