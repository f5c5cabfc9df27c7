#pragma once

#include <cstddef>
#include <string_view>

namespace aneext {

inline bool continues_character(char c) { return (static_cast<unsigned char>(c) & 0xc0U) == 0x80U; }

/// The bytes of the well-formed UTF-8 character that starts `text`, or 0. `text` is not empty.
std::size_t character_length(std::string_view text);

/// Of one well-formed character.
char32_t code_point(std::string_view character);

/// Whether one well-formed character can steer a terminal: C0, DEL, C1, a line or paragraph
/// separator, or a bidirectional embedding, override or isolate.
bool is_control(std::string_view character);

}  // namespace aneext
