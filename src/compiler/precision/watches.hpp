#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/ir.hpp"
#include "mil/calibration.hpp"

// What the guard looks at. A segment reports the extremes of its inputs and of a few values that
// may overflow. The other such values are measured in fp32 when those extremes are new.
namespace aneext::compiler {

struct Watch {
  enum class Kind : std::uint8_t {
    Input,    ///< All that follows grows and shrinks with it.
    Inner,    ///< A tensor whose size says how large those near it are.
    Ceiling,  ///< Only its growth matters: it has few elements, or its low ones are masks.
    Step,     ///< Only its overflow matters: it is a step within one of our rewrites.
    Floor,    ///< Of the operand of a logarithm or a divisor: how much of it is subnormal.
    Output,   ///< Only a tiny peak matters.
    Bulk,     ///< Of an input: its mean magnitude, of which only a fall matters.
    Mask,     ///< Of an fp32 mask that is fed: how much its port's rounding changes a softmax.
    CutMask,  ///< The same, where the softmax's rows are not the port's.
  };

  ValuePtr value;  ///< Of the prepared body.
  Kind kind = Kind::Inner;
  bool has_low = true;  ///< Whether its lowest element is reported, after its highest.
  std::optional<mil::Magnitudes> planned = {};
  bool is_signed = false;  ///< Of a floor: negative elements are as good as positive ones.
};

/// A value of the prepared body that no range keeps from overflowing.
struct Risk {
  std::size_t op = 0;
  std::size_t result = 0;
  bool has_low = true;      ///< False if -inf does no harm.
  bool is_seen = false;     ///< An overflow shows in a watch.
  bool sums_input = false;  ///< The signs of an input can line up with those of its terms.
};

/// Of one engine segment.
struct Watches {
  std::vector<Watch> reported = {};  ///< By the engine, in its last output.
  std::vector<Watch> scanned = {};   ///< Inputs that the CPU reads, where the engine cannot report.
  std::vector<Risk> risks = {};
  /// How many times its measured peak each unseen risk can be. None if one was not measured.
  std::optional<double> room = {};
};

/// A tensor with this peak is well clear of the subnormal numbers.
inline constexpr float kSoundPeak = 0x1p-7F;

/// An unseen risk needs this much room.
inline constexpr double kLeastRoom = 16;

}  // namespace aneext::compiler
