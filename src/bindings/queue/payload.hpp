#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "aneext/program.hpp"
#include "bindings/bindings.hpp"
#include "runtime/lease.hpp"

// Between Python's arrays and a request's tensors. Everything here needs the GIL.
namespace aneext::bindings {

/// The arrays of one call, in the order of the program's inputs. It keeps them alive.
class Payload {
 public:
  /// From one array, a tuple of them or a mapping by name. Throws `InputError`.
  Payload(const Program& program, py::handle payload);

  /// From the arguments of a call; `keywords` may be null.
  Payload(const Program& program, py::handle positional, py::handle keywords);

  /// A request that holds a copy of the arrays. Releases the GIL where that is slow.
  /// With `in_place` it may read them where they are, so this must outlive it.
  runtime::Lease lease(bool in_place = false) const;

  /// As `lease`, but empty unless that is sure to be quick.
  runtime::Lease quick_lease() const;

  /// Whether the payload was a mapping, so that the result should be a dict.
  bool by_name() const { return by_name_; }

 private:
  static constexpr std::size_t kInline = 8;

  void reserve();
  void add_positional(std::span<PyObject* const> values);
  void add_named(py::handle mapping);
  void add(std::size_t index, py::handle value);
  void require_all() const;

  const Program& program_;
  bool by_name_ = false;
  // Most programs have few inputs, and their calls should not allocate.
  std::array<py::object, kInline> inline_owners_;
  std::array<runtime::ArrayRef, kInline> inline_arrays_;
  std::vector<py::object> more_owners_;
  std::vector<runtime::ArrayRef> more_arrays_;
  std::span<py::object> owners_;
  std::span<runtime::ArrayRef> arrays_;
};

/// Copies the outputs into new arrays: a dict by name, or else one array or a tuple of them.
py::object copy_outputs(const runtime::RequestState& request, bool by_name);

}  // namespace aneext::bindings
