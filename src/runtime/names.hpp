#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"

// Lists of things that have a `name`: specs, tensors and ports.
namespace aneext::runtime {

/// The index of the item with that name, or the size of the list.
template <class Named>
std::size_t find_name(const std::vector<Named>& items, std::string_view name) {
  std::size_t index = 0;
  while (index < items.size() && items[index].name != name) ++index;
  return index;
}

/// For messages: `"x", "y"`, or `none`.
template <class Named>
std::string list_names(const std::vector<Named>& items) {
  std::string text;
  for (const Named& item : items) text += (text.empty() ? "" : ", ") + quote(item.name);
  return items.empty() ? "none" : text;
}

/// As `find_name`, but throws `InputError`, listing the names. `role` is a noun such as "input".
template <class Named>
std::size_t require_name(const std::vector<Named>& items, std::string_view name, const char* role) {
  const std::size_t index = find_name(items, name);
  if (index == items.size()) {
    fail<InputError>("there is no ", role, " ", quote(name), "; the ", role,
                     "s are: ", list_names(items));
  }
  return index;
}

template <class Named>
[[noreturn]] void fail_missing_input(const std::vector<Named>& inputs, std::string_view name) {
  fail<InputError>("the input ", quote(name), " is missing; the inputs are: ", list_names(inputs));
}

}  // namespace aneext::runtime
