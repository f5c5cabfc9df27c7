#pragma once

#include <string>
#include <vector>

#include "aneext/aneext.hpp"

/// The CPU, and the engine if there is one.
inline std::vector<aneext::Device> present_devices() {
  if (!aneext::is_available()) return {aneext::Device::Cpu};
  return {aneext::Device::Cpu, aneext::Device::Ane};
}

/// next = x + h and y = next * next, on tensors of `type`.
inline std::string recurrence(const std::string& type = "tensor<fp32, [2, 3]>") {
  return "program(1.3) { func main<ios18>(" + type + " x, " + type + " h) {\n" + type +
         " next = add(x = x, y = h);\n" + type + " y = mul(x = next, y = next);\n} -> (y, next); }";
}
