#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "aneext/error.hpp"
#include "compiler/rules/rules.hpp"
#include "core/text.hpp"

namespace aneext::compiler {

/// From best to worst.
enum class Verdict : std::uint8_t { Accepted, Rewritten, Uncertain, Cpu };

/// One decision about one op, and the rule behind it.
struct Note {
  Verdict verdict = Verdict::Accepted;
  Rule rule = Rule::None;
  std::string message = {};

  bool operator==(const Note&) const = default;
};

/// The engine cannot run the op that is being rewritten.
class Refusal : public CompileError {
 public:
  Refusal(Rule rule, const std::string& message) : CompileError(message), rule_(rule) {}

  Note note() const { return {Verdict::Cpu, rule_, what()}; }

 private:
  Rule rule_;
};

template <class... Parts>
[[noreturn]] void refuse(Rule rule, const Parts&... parts) {
  throw Refusal(rule, cat(parts...));
}

}  // namespace aneext::compiler
