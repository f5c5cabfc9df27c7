#pragma once

#include <memory>
#include <span>

#include "aneext/dtype.hpp"
#include "core/shape.hpp"
#include "runtime/request_state.hpp"

namespace aneext::runtime {

class ProgramState;

/// A caller's array, borrowed, in the machine's byte order.
struct ArrayRef {
  const void* data = nullptr;
  DType dtype = DType::Float32;
  Dims shape = {};
  Dims strides = {};  ///< In bytes, of any sign.
};

/// A request from a program's pool, which serves one call with arrays and then goes back. It keeps
/// its specialisation loaded. Hold it for as long as a device may use the request.
class Lease {
 public:
  Lease() = default;

  /// Finds or compiles the specialisation for `inputs`, which are in declared order, takes a
  /// request, copies them in and zeroes the states. Throws `InputError` for arrays that do not fit.
  Lease(ProgramState& program, std::span<const ArrayRef> inputs);

  /// As the constructor, where that is sure to be quick: small arrays, and a request at hand.
  /// Otherwise the lease is empty.
  static Lease if_quick(ProgramState& program, std::span<const ArrayRef> inputs);

  Lease(Lease&&) noexcept = default;
  Lease& operator=(Lease&& other) noexcept;
  ~Lease();

  explicit operator bool() const { return request_ != nullptr; }
  const std::shared_ptr<RequestState>& request() const { return request_; }

 private:
  void fill(std::span<const ArrayRef> inputs);

  std::shared_ptr<Variant> variant_;
  std::shared_ptr<RequestState> request_;
};

/// What `program` shares with its requests.
const std::shared_ptr<ProgramCore>& core_of(const ProgramState& program);

}  // namespace aneext::runtime
