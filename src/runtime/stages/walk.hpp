#pragma once

#include <functional>
#include <string>

#include "compiler/precision/repair.hpp"
#include "compiler/precision/trial.hpp"
#include "transforms/stages.hpp"

// Running a function's stages on the side, without loading a program.
namespace aneext::runtime {

/// Computes one stage of fixed shapes, and gives the states among its arguments their next values.
/// `cpu_reason` is empty if the stage is for the engine.
using StageVisitor =
    std::function<compiler::Constants(compiler::Sample& stage, const std::string& cpu_reason)>;

/// Cuts a function of fixed input shapes as a program would, has `visit` compute each stage in
/// turn, and gives the outputs. A function that needs no cut is its own one stage.
compiler::Constants walk_stages(compiler::Sample& whole, const transforms::CutOptions& options,
                                const StageVisitor& visit, const std::string& cpu_reason = {});

}  // namespace aneext::runtime
