#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/request_state.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {

class ProgramState;

/// A request from a program's pool, which serves one call with arrays and then goes back. It keeps
/// its specialisation loaded. Hold it for as long as a device may use the request.
class Lease {
 public:
  Lease() = default;

  /// Finds or compiles the specialisation for `inputs`, which are in declared order, takes a
  /// request, copies them in and zeroes the states. Throws `InputError` for arrays that do not fit.
  /// With `in_place`, the arrays must outlive the lease, whose request may use `InPlacePorts`.
  Lease(ProgramState& program, std::span<const ArrayRef> inputs, bool in_place = false);

  /// A request of `specialized` that holds zeros.
  explicit Lease(std::shared_ptr<SpecializedProgram> specialized);

  /// A request of `specialized` that holds whatever its last run left.
  static Lease unfilled(std::shared_ptr<SpecializedProgram> specialized);

  /// As the first constructor, where that is sure to be quick: small arrays, and a request at hand
  /// or cheap to build. Otherwise the lease is empty.
  static Lease if_quick(ProgramState& program, std::span<const ArrayRef> inputs);

  Lease(Lease&&) noexcept = default;
  Lease& operator=(Lease&& other) noexcept;
  ~Lease();

  explicit operator bool() const { return request_ != nullptr; }
  const std::shared_ptr<RequestState>& request() const { return request_; }

 private:
  void take();
  void fill(std::span<const ArrayRef> inputs, std::shared_ptr<const TrueShapes> true_shapes = {},
            bool in_place = false);
  void give_back() noexcept;

  std::shared_ptr<SpecializedProgram> specialized_;
  std::shared_ptr<RequestState> request_;
};

}  // namespace aneext::runtime
