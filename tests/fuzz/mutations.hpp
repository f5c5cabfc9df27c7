#pragma once

// Changes to MIL text that mostly leave it well formed, which changes to its bytes rarely do.

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "mil/op_table.hpp"
#include "mil/parser.hpp"
#include "mil/printer.hpp"
#include "mil/walk.hpp"

namespace aneext::fuzz {

using Words = std::vector<std::string_view>;

class Dice {
 public:
  explicit Dice(unsigned seed) : state_(seed) {}

  std::size_t below(std::size_t bound) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<std::size_t>(state_ >> 33) % bound;
  }
  std::string_view pick(const Words& words) { return words[below(words.size())]; }

 private:
  std::uint64_t state_;
};

/// The names, numbers and free dimensions.
inline Words words_of(std::string_view text) {
  const auto in_word = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_.+-?").find(letter) != std::string_view::npos;
  };
  Words words;
  for (auto end = text.begin(); end != text.end();) {
    const auto begin = std::find_if(end, text.end(), in_word);
    end = std::find_if_not(begin, text.end(), in_word);
    if (begin != end) words.emplace_back(begin, end);
  }
  return words;
}

/// The words that can stand in for `word`, if it is a number, a type, an op or a variable.
inline Words stand_ins(std::string_view word, const Words& text) {
  static const std::vector<Words> kinds = {
      words_of("true false"),
      words_of("fp16 fp32 fp16 fp32 int32 int32 bool int8 uint8 int16 uint16 uint32 int4 uint1 "
               "int64 fp64 bf16 string"),
      words_of("valid same same_lower custom"), words_of("constant reflect replicate")};
  static const Words floats = words_of("0.0 -0.0 1.0 -1.0 0.5 2.5 1e-30 65504.0 1e30 inf -inf nan");
  static const Words integers = words_of(
      "0 0 0 1 1 1 2 2 3 4 5 7 8 9 16 17 33 64 130 -1 -1 -2 -5 ? 65536 2147483647 -2147483648");
  for (const Words& kind : kinds) {
    if (std::ranges::count(kind, word) != 0) return kind;
  }
  if (word.find_first_not_of("-0123456789?") == std::string_view::npos) return integers;
  if (word.find_first_of(".+") != std::string_view::npos) return floats;
  Words words;
  if (const mil::OpSchema* op = mil::find_op(word)) {
    for (const mil::OpSchema& other : mil::op_table()) {
      if (std::ranges::equal(op->parameters, other.parameters, {}, &mil::Parameter::name,
                             &mil::Parameter::name)) {
        words.push_back(other.name);
      }
    }
    return words;
  }
  // Only a variable's name follows a type.
  for (const std::string_view other : text) {
    if (std::string_view(other.data() - 2, 2) == "> ") words.push_back(other);
  }
  return std::ranges::count(words, word) != 0 ? words : Words{};
}

/// Replaces a word in one place, in some or in all: sizes and types must often change together.
inline std::string with_word_changed(std::string_view text, Dice& dice) {
  const std::size_t header = std::min(text.find("main<"), text.size());
  const Words words = header < 2 ? Words{} : words_of(text.substr(header));
  for (std::size_t tries = 0; tries < words.size(); ++tries) {
    const std::string_view chosen = dice.pick(words);
    const Words others = stand_ins(chosen, words);
    if (others.empty()) continue;
    const std::string_view other = dice.pick(others);
    const std::size_t share = dice.below(3);
    std::string changed;
    const char* done = text.data();
    for (const std::string_view word : words) {
      if (word != chosen || (word.data() != chosen.data() && dice.below(2) >= share)) continue;
      changed.append(done, word.data()).append(other);
      done = word.data() + word.size();
    }
    return changed.append(done, text.data() + text.size());
  }
  return std::string(text);
}

/// Drops an argument, or makes it an input, so that its value is known only in a run.
inline std::string with_argument_changed(std::string_view text, Dice& dice) {
  mil::Module module = mil::parse(text);
  mil::Function& function = module.functions[0];
  mil::normalize(function.body);
  if (function.body.ops.empty()) return std::string(text);
  std::vector<mil::Argument>& args = function.body.ops[dice.below(function.body.ops.size())].args;
  const auto argument = args.begin() + static_cast<std::ptrdiff_t>(dice.below(args.size()));
  if (argument->values.empty() || dice.below(3) == 0) {
    args.erase(argument);
  } else {
    argument->values[0] = mil::make_value(argument->values[0]->type, "fed");
    function.body.params.push_back(argument->values[0]);
    function.inputs.push_back({"fed"});
  }
  return mil::print(module);
}

/// One program after another, whose result it reads wherever an input has that dtype and rank.
inline std::string chained(std::string_view first, std::string_view second, Dice& dice) {
  mil::Module module = mil::parse(first);
  mil::Function& head = module.functions[0];
  mil::Function tail = mil::parse(second).functions[0];
  if (head.body.results.empty()) return std::string(first);
  const mil::ValuePtr link = head.body.results[0];
  mil::Substitution linked;
  for (const mil::ValuePtr& param : tail.body.params) {
    if (param->type.dtype == link->type.dtype && param->type.rank() == link->type.rank() &&
        (linked.empty() || dice.below(2) == 0)) {
      linked[param] = link;
    } else {
      head.body.params.push_back(param);
      head.inputs.push_back({param->name});
    }
  }
  if (linked.empty()) return with_word_changed(first, dice);
  for (mil::Op& op : tail.body.ops) {
    mil::substitute(op, linked);
    head.body.ops.push_back(op);
  }
  if (std::ranges::any_of(tail.body.results, [&](const auto& y) { return linked.contains(y); })) {
    return std::string(first);
  }
  head.body.results = tail.body.results;
  head.outputs = tail.outputs;
  return mil::print(module);
}

}  // namespace aneext::fuzz
