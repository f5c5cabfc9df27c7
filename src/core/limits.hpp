#pragma once

#include <cstddef>
#include <cstdint>

// Input past any of these is refused. docs/limits.md states them for users.
namespace aneext::limits {

inline constexpr std::size_t kTextBytes = std::size_t{256} << 20;
inline constexpr int kNesting = 64;
inline constexpr std::size_t kOps = 1'000'000;
inline constexpr std::size_t kRank = 12;
inline constexpr std::int64_t kTensorBytes = std::int64_t{16} << 30;
inline constexpr std::int64_t kLoopIterations = 1'000'000;
/// Of all the loops of one run, together.
inline constexpr std::int64_t kRunIterations = 10'000'000;

/// The depth that Apple's daemon gives every loaded program: Core ML logs `queueDepth=127`.
inline constexpr int kQueueDepth = 127;

/// The inputs and outputs of one program for the engine, together.
inline constexpr std::size_t kEnginePorts = 255;

/// In attention, a mask this low takes the place of its score, even of NaN, so that it can stand
/// for a `select`. Adding it to an ordinary score would give the same.
inline constexpr float kAbsorbingScore = -1e30F;

/// A row of a mask whose highest element is above this loses little to fp16.
inline constexpr float kSmallMask = -64;

/// Below this, fp32 rounds an ordinary score away when a mask is added to it.
inline constexpr float kAbsorbingMask = -0x1p27F;

/// What a mask that is fed holds in fp16 where it is finite but too low: the first if it absorbs,
/// and else the second.
inline constexpr float kAbsorbingHalf = -65504;
inline constexpr float kLowestHalfMask = -65472;

}  // namespace aneext::limits
