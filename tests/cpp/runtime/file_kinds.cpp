#include <doctest.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

#include "programs.hpp"

TEST_CASE("a file of another kind is named, from its path and from its content") {
  using namespace std::string_literals;
  const std::array<std::pair<std::string, const char*>, 7> cases{{
      {"\x08\x06\x12\x07pytorch\x3a\x02\x12\x00"s, "is an ONNX model; aneext.compile reads it"},
      {"\x08\x08\x12\x00\xb2\x1f\x00"s, "is a Core ML model"},
      {"GGUF\3\0\0\0"s, "is a GGUF file"},
      {"\x08\0\0\0\0\0\0\0{\"w\":{}}"s, "is a safetensors file"},
      {"PK\5\6"s + std::string(18, '\0'), "is a zip archive"},
      {"\x1c\0\0\0TFL3"s, "is a TFLite model"},
      {"<!DOCTYPE html>\n<html>"s, "is an HTML page"},
  }};
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("aneext-kind-" + std::to_string(::getpid()));
  for (const auto& entry : cases) {
    std::ofstream(path, std::ios::binary) << entry.first;
    for (const std::string& source : {path.string(), entry.first}) {
      CHECK_THROWS_WITH_AS(aneext::compile(source), doctest::Contains(entry.second),
                           aneext::CompileError);
    }
  }
  std::ofstream(path) << recurrence();
  CHECK(aneext::compile(path.string(), {.device = aneext::Device::Cpu}).inputs().size() == 2);
  std::filesystem::remove(path);
}
