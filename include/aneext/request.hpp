#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "aneext/tensor.hpp"

namespace aneext {

namespace runtime {
struct RequestState;
}

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

struct RequestOptions {
  /// Existing tensors to use, by the name of an input, output or state. Nothing is copied: a
  /// layout that does not fit is an `InputError`.
  std::map<std::string, Tensor> bind = {};
  /// Output name to input name. Each pair becomes one state, under the input's name.
  std::map<std::string, std::string> carry = {};
};

/// A shared handle to a program with a tensor at each port, for one thread at a time. It keeps the
/// program loaded, unless that is closed.
class Request {
 public:
  /// In declared order.
  const std::vector<NamedTensor>& inputs() const;
  const std::vector<NamedTensor>& outputs() const;
  const std::vector<NamedTensor>& states() const;

  /// These throw `InputError`, listing the names.
  const Tensor& input(std::string_view name) const;
  const Tensor& output(std::string_view name) const;
  const Tensor& state(std::string_view name) const;

  /// Blocks until the outputs are written, and allocates nothing unless the guard has the CPU
  /// repeat the run. Throws `Error` if the request is in flight or the program is closed.
  void run();

  /// Zeroes the states. Throws `Error` if the request is in flight.
  void reset();

  // For the library's own use.
  explicit Request(std::shared_ptr<runtime::RequestState> impl) : impl_(std::move(impl)) {}
  const std::shared_ptr<runtime::RequestState>& impl() const { return impl_; }

 private:
  std::shared_ptr<runtime::RequestState> impl_;
};

}  // namespace aneext
