#include "compiler/rewrite/code.hpp"

#include <algorithm>

#include "core/dtype.hpp"

namespace aneext::compiler {

void remove_dead_nodes(Code& code) {
  ValueSet live;
  live.reserve(code.nodes.size());
  const auto mark = [&](const ValuePtr& value) {
    if (!value->constant) live.insert(value.get());
  };
  const auto is_live = [&](const ValuePtr& value) { return live.contains(value.get()); };
  std::for_each(code.results.begin(), code.results.end(), mark);
  for (auto node = code.nodes.rbegin(); node != code.nodes.rend(); ++node) {
    Op& op = node->op;
    if (std::any_of(op.results.begin(), op.results.end(), is_live) || mil::writes_state(op)) {
      mil::for_each_operand(op, mark);
    } else {
      op.kind.clear();
    }
  }
  std::erase_if(code.nodes, [](const Node& node) { return node.op.kind.empty(); });
}

void Editor::sweep(Code& code, const Visitor& visitor) {
  Editor editor(code);
  std::deque<Node> nodes = std::exchange(code.nodes, {});
  editor.readers_.reserve(nodes.size());
  editor.producers_.reserve(nodes.size());
  const auto count = [&](const ValuePtr& value) {
    if (!value->constant) ++editor.readers_[value.get()];
  };
  for (const Node& node : nodes) mil::for_each_operand(node.op, count);
  std::for_each(code.results.begin(), code.results.end(), count);

  mil::Substitution replacements;
  for (Node& node : nodes) {
    if (!replacements.empty()) mil::substitute(node.op, replacements);
    editor.current_ = &node;
    const ValuePtr replacement = visitor(editor, node.op);
    if (!replacement) {
      editor.append(std::move(node));
      continue;
    }
    replacements[node.op.results[0]] = replacement;
    const std::size_t readers = editor.readers_[node.op.results[0].get()];
    editor.readers_[replacement.get()] += readers;
  }
  if (replacements.empty()) return;
  for (ValuePtr& result : code.results) {
    if (replacements.contains(result)) result = replacements[result];
  }
  remove_dead_nodes(code);
}

void Editor::append(Node node) {
  const Op& op = code_.nodes.emplace_back(std::move(node)).op;
  for (const ValuePtr& result : op.results) producers_[result.get()] = &op;
}

ValuePtr Editor::emit(std::string kind, std::vector<mil::Argument> args) {
  mil::Builder builder;
  builder.set_origin(current_->op.origin);
  ValuePtr result = builder.add(std::move(kind), std::move(args));
  append({std::move(builder.take()[0]), current_->source});
  return result;
}

void Editor::note(int rule, std::string message) {
  code_.notes.emplace_back(current_->source, Note{Verdict::Rewritten, rule, std::move(message)});
}

const Op* Editor::producer(const ValuePtr& value) const {
  const auto found = producers_.find(value.get());
  return found == producers_.end() ? nullptr : found->second;
}

const Op* Editor::producer(const ValuePtr& value, std::string_view kind) const {
  const Op* op = producer(before_casts(value));
  return op != nullptr && op->kind == kind ? op : nullptr;
}

ValuePtr Editor::before_casts(ValuePtr value) const {
  // Exporters put a cast or two between ops. The bound keeps a sweep linear.
  for (int step = 0; step < 4; ++step) {
    const Op* op = producer(value);
    if (op == nullptr || op->kind != "cast" || !is_float(op->type("x").dtype) ||
        !is_float(value->type.dtype)) {
      break;
    }
    value = op->input("x");
  }
  return value;
}

bool Editor::has_one_reader(const ValuePtr& value) const {
  const auto found = readers_.find(value.get());
  return found != readers_.end() && found->second == 1;
}

std::optional<Scaled> as_scaled(const Op& op) {
  const bool divides = op.kind == "real_div";
  if ((!divides && op.kind != "mul") || !is_float(op.results[0]->type.dtype)) return std::nullopt;
  if (const auto y = scalar_of(op.input("y"))) return Scaled{op.input("x"), divides ? 1 / *y : *y};
  const auto x = scalar_of(op.input("x"));
  return x && !divides ? std::optional(Scaled{op.input("y"), *x}) : std::nullopt;
}

}  // namespace aneext::compiler
