#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// What public projects report of Apple's compiler and the engine. aneext has checked none of it on
// hardware. docs/rules.md is generated from this data.
namespace aneext::compiler {

enum class Grade : std::uint8_t { Measured, Conflicting, Unconfirmed };

/// Diagnostics cite a rule by its number, as in R22, so that never changes.
enum class Rule : std::uint8_t {
  // clang-format off
  None,
  ProgramVersion = 1, Fp16Ports, ExplicitParameters, BlobFormat,
  WeightFiles = 5, PortOrder, RowPadding, SurfaceSizes,
  OutputIsInput = 9, Products, Arithmetic, Layers,
  Movement = 13, Sine, Resizing, Gather,
  MissingMath = 17, MissingOps, FailingCombinations, DisputedRefusals,
  UnknownLimits = 21, StaticShapes, Rank, Extent,
  Channels = 25, KernelSize, WeightBytes, Fp16Range,
  ProductRange = 29, ExactIntegers, NoNan, Subnormals,
  ActivationTables = 33, ExpOverflow, AttentionMask, LogSumExp,
  Softplus = 37, Silu, ScaleAfterRounding, Rounding,
  RowSlices = 41, ConcatOfSlices, Int8Activations, NormOverflow,
  FailedCompiles = 45, SlowCompiles, CompileCap, IdleWakeUp,
  KeepAlive = 49, SerialRequests, DispatchCost, ConvForMatmul,
  OnChipMemory = 53, ChannelsFirst, WeightTraffic, StreamedWeights,
  Int8Products = 57, BakedConstants, FedWeights, FedKernels,
  GradientUnderflow = 61, CostModel, HexFloats, FixedPointSums,
  TiesAway = 65, ActivationKnots, FusedSilu, PaddedAxes,
  ProbedOps = 69, Strides, BlockSums, Winograd,
  // clang-format on
};

struct RuleText {
  Rule rule;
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
std::span<const RuleText> all_rules();
std::span<const RuleSource> rule_sources();

}  // namespace aneext::compiler
