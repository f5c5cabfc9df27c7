#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// What public projects report of Apple's compiler and the engine. aneext has checked none of it on
// hardware. docs/checker.md is generated from this data.
namespace aneext::compiler {

enum class Grade : std::uint8_t { Measured, Conflicting, Unconfirmed };

struct Rule {
  int number;  ///< Diagnostics cite it, so it never changes.
  Grade grade;
  std::string_view sources;  ///< Tags, between spaces. "forge#116" is an issue of that repository.
  std::string_view fact;
  std::string_view response;     ///< What aneext does about it.
  std::string_view advice = {};  ///< What a user can do about an op that it sends to the CPU.
};

struct RuleSource {
  std::string_view tag;
  std::string_view repository;  ///< On GitHub.
  std::string_view parts;
  std::string_view hardware;
};

/// In the order of their numbers, which run from 1.
std::span<const Rule> all_rules();
std::span<const RuleSource> rule_sources();

}  // namespace aneext::compiler
