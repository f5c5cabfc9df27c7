#include "compiler/rules/rules.hpp"

namespace aneext::compiler {

std::span<const RuleText> all_rules() {
  using enum Grade;
  using enum Rule;
  static constexpr RuleText kRules[] = {
      {ProgramVersion, Measured, "forge maderix julia maderix#6",
       "`program(1.3)` with `ios18` runs on M1 to M5. One M1 Pro was said to take only "
       "`program(1.0)`, but another takes 1.3. The projects that compile through the daemon all "
       "fill in `buildInfo`.",
       "Writes 1.3, and fills in `buildInfo`."},
      {Fp16Ports, Conflicting, "maderix maderix#6 forge",
       "Ports are fp16. An fp32 port worked on M4 and failed on M1; int32, bf16 and bool ports do "
       "not exist.",
       "Converts at the ports, and runs integer ops on the CPU.",
       "Cast to a float type sooner, if the values are small enough for fp16."},
      {ExplicitParameters, Conflicting, "orion maderix forge hwx",
       "`concat` and `gelu` are refused in some reports and compile in others, probably because of "
       "omitted parameters. Apple's compiler refuses `log` without `epsilon`, `pad` without "
       "`constant_val`, and fp32 bounds in an fp16 `clip`.",
       "Spells out every parameter.", "Give every parameter, as a constant of the type of x."},
      {BlobFormat, Measured, "forge orion",
       "A weight file has a 64-byte header and a 64-byte record before each blob. An offset that "
       "points at the data, not the record, reads garbage.",
       "Writes that format, and checks it when reading."},
      {WeightFiles, Measured, "julia forge maderix orion",
       "A single weight file works on M1 Pro, M2 and M4, with as many as 256 tensors. A program "
       "with 17 files or more is refused.",
       "Writes one file."},
      {PortOrder, Measured, "orion", "Ports bind in the alphabetical order of their names.",
       "Names them `in00`, `in01`, `out00` and so on."},
      {RowPadding, Conflicting, "tmc libane orion",
       "Rows are padded to 64 bytes in most reports, and packed in one.",
       "Takes the strides from the compiled program."},
      {SurfaceSizes, Conflicting, "orion maderix tmc",
       "Status `0x1d` came with small or unequal surfaces in two projects, and never in a third.",
       "Retries with equal, larger surfaces."},
      {OutputIsInput, Measured, "forge#116",
       "An output that is an input, even after a reshape that changes nothing, crashes the "
       "compiler.",
       "Multiplies it by 1.", "Remove the output that is a constant."},
      {Products, Measured, "guide forge",
       "Every chip runs `conv`, `conv_transpose`, `linear`, `matmul`, `avg_pool` and `max_pool`.",
       "Accepts them, within R22 to R26 and R70."},
      {Arithmetic, Measured, "guide forge",
       "Every chip runs arithmetic, `pow`, roots, `exp`, `log`, `erf`, `atan`, `sign`, `clip`, "
       "rounding, comparisons, `select` and `logical_not`.",
       "Accepts them."},
      {Layers, Measured, "guide forge",
       "Every chip runs the common activations, `softmax`, the batch, layer, instance and l2 "
       "norms, and the sum, mean, max, min, l1 and l2 reductions.",
       "Accepts them, and builds their rarer variants from them."},
      {Movement, Measured, "guide forge",
       "Every chip runs reshapes, `transpose`, `concat`, `split`, `stack`, `slice_by_size`, "
       "`reverse`, `tile`, constant padding and `pixel_shuffle`.",
       "Accepts them, within R68, and builds the other slices and updates from them."},
      {Sine, Measured, "guide forge",
       "`sin` and `cos` are missing on M1 and M2. For M3, only compiler tables list them.",
       "Uses a polynomial on M1 and M2.", "Pass precomputed tables as constants or inputs."},
      {Resizing, Conflicting, "guide forge",
       "M1 emulates resizing and reflect padding, and rounds them differently. `crop_resize`, "
       "`resample` and `affine` need M2, and one project could not run `crop_resize`.",
       "Pads with slices, resizes with products on M1, and runs the rest on the CPU.",
       "Use `resize_bilinear` or `upsample_*`, or resample before the model."},
      {Gather, Conflicting, "guide forge julia",
       "Catalogues list `gather`, `argmax`, `argmin`, `topk`, `argsort` and `cumsum` as native, "
       "but no computed int32 tensor compiles. A small `gather` with uint16 indices ran on one Mac "
       "and failed on another, `argmax` is exact only up to index 128, and `topk` and `cumsum` "
       "never compiled.",
       "Makes slices or a product of `cumsum` and of a `gather` or `gather_along_axis` with "
       "constant indices, and runs the rest on the CPU.",
       "Keep lookups at the start of the model, and argmax or top-k at its end, where they cost no "
       "extra call to the engine."},
      {MissingMath, Measured, "guide forge",
       "No chip has logical and, or and xor, `mod`, `reduce_prod`, `tan`, `sinh`, `cosh`, or "
       "inverse trigonometry other than `atan`.",
       "Builds them from other ops."},
      {MissingOps, Measured, "guide forge",
       "No chip has `scatter`, `one_hot`, `non_zero`, `band_part`, `shape`, `range_1d`, recurrent "
       "layers, control flow, lists or most random ops.",
       "Folds what is constant, unrolls recurrent layers of up to 16 steps, makes a `select` of a "
       "scatter into a cache, and runs the rest on the CPU.",
       "Unroll the loop, use `select` for the branch, or move the op to an end of the model."},
      {FailingCombinations, Measured, "forge forge#201 forge#149",
       "Legal ops fail together: `square` before a nonlinearity at some widths; a reduction times "
       "0; on M1 and M2, a scale of 1,024 channels or more between two reshapes; on M2 and M5, a "
       "layer norm over 10,240 values or more.",
       "Writes `x * x` and `x - x`, scales after the reshapes, and spells out the norm."},
      {DisputedRefusals, Conflicting, "espresso libane maderix",
       "Single projects saw refusals that others do not: `reduce_mean`, softmax over a length that "
       "is no power of two, some slices of an input, an op ahead of a `matmul`, channel counts "
       "other than 512.",
       "Accepts them; a refusal falls back as `device` says."},
      {UnknownLimits, Measured, "espresso#18 forge#149 hwx",
       "No static check is complete: acceptance can depend on the weights' values, and a failure "
       "often gives no reason. A `matmul` of 128 rows with constant weights 8,192 deep was "
       "refused, and those of 32 and 256 rows were not.",
       "Has the verdict `uncertain`, and keeps refused MIL for a report.",
       "Build the op from others, or move it to an end of the model."},
      {StaticShapes, Measured, "guide",
       "Shapes are static and not empty, and each shape is a program of its own.",
       "Compiles for each shape, and turns an update at a run-time position into a `select`.",
       "Pad to a few fixed shapes, and mask instead of slicing at a run-time position."},
      {Rank, Measured, "guide",
       "Rank is at most 5, and 4 for `matmul` and `linear`. Reports on three-axis convolution "
       "conflict.",
       "Merges axes, and runs three-axis convolution and pooling on the CPU.",
       "Merge axes that stay together, or convolve over two axes at a time."},
      {Extent, Measured, "guide forge",
       "Height, width and the sides of a matrix reach 16,384 on M1 and M2, and 65,536 on M5. "
       "Compiler tables give 16,384 for M3 and 65,536 for M4.",
       "Tiles products and convolutions, on M4 too, and holds a long axis as channels.",
       "Reshape the long axis into two."},
      {Channels, Conflicting, "guide orion",
       "Channels reach 65,536 in one report. Yet M4 refused a convolution with 32,000, and on M1 "
       "to M3 a transpose takes no axis past 16,384.",
       "Tiles convolutions at 16,384 channels, and transposes too up to M4. Other ops keep up to "
       "65,536.",
       "Split the tensor into several."},
      {KernelSize, Measured, "guide forge",
       "A kernel is at most 13 wide on M1 and 15 on M5; the tables for M2 to M4 disagree on 14 and "
       "15. On M1 it is at most 29 high.",
       "Folds the stride of a larger kernel into channels, or sums several convolutions.",
       "Use a smaller kernel."},
      {WeightBytes, Measured, "forge", "One program holds about 2 GB of weights.",
       "Starts a new segment at 1.9 GB.", "Split or compress the weight."},
      {Fp16Range, Measured, "guide",
       "Tensors are fp16, up to 65,504. Dot products accumulate in a wider register. Results "
       "repeat exactly on one chip.",
       "Applies extreme factors in steps, keeps an epsilon above zero, and runs ops with "
       "larger constants on the CPU.",
       "Rescale the model so that its values stay well inside the range of fp16."},
      {ProductRange, Measured, "roof guide",
       "Dot products become infinite at 32,768. On M1, so does one whose partial sum gets there.",
       "Moves a known factor below 1 ahead of the product: all of it before a softmax, and "
       "elsewhere only as much as each run needs, since small terms lose precision (R64).",
       "Scale an operand down by a power of two, and the result back up."},
      {ExactIntegers, Measured, "roof", "Sums of integers are exact only up to 2,048.",
       "Keeps token ids, positions and indices on the CPU, even where the model holds them as "
       "floats.",
       "No change is needed at either end of the model, where it costs no extra call to the "
       "engine."},
      {NoNan, Measured, "guide",
       "On M1 no NaN comes out: a NaN input acts as inf; inf - inf, 0 x inf and the root or "
       "logarithm of a negative give 0.",
       "Makes the NaN guards of attention test the mask, runs other tests for NaN on the CPU "
       "unless they follow a product, and looks for overflow by magnitude."},
      {Subnormals, Measured, "guide roof",
       "Subnormals survive elementwise ops. Inside a dot product, M1 is reported to flush them, "
       "but "
       "a recorded convolution shows that it keeps those of its weights. M5 keeps them all.",
       "Limits how far it scales an operand of a product down, and shrinks the larger one first."},
      {ActivationTables, Measured, "guide",
       "Activations are interpolated tables, off by up to 0.0034 (`sigmoid`), 0.0017 (`tanh`), "
       "0.0059 (`gelu`) and 0.12 (`sin`, `cos`, `atan`).",
       "Compares with tolerances. Writes `gelu` with `tanh`, unless samples show that its table is "
       "worth its error.",
       "Check whether the model's outputs tolerate the error; if not, run it on the CPU."},
      {ExpOverflow, Measured, "guide",
       "`exp` overflows above 11.09, and a square from 256. Native `softmax` subtracts the maximum "
       "itself.",
       "Replaces a hand-built softmax or log-sum-exp.",
       "Subtract the maximum before `exp`, or scale down before squaring."},
      {AttentionMask, Conflicting, "maderix orion libane forge",
       "`scaled_dot_product_attention` ignored its mask on M4 in two projects; two others offer a "
       "mask.",
       "Writes matmul, mask, softmax and matmul, and saturates the mask at -65,504 where it is "
       "used."},
      {LogSumExp, Measured, "ct#2690 ct#2728",
       "`reduce_log_sum_exp` of n values gives 0 above ln(65,504 / n).",
       "Subtracts the maximum first, and for log-softmax too."},
      {Softplus, Measured, "ct#2687 forge", "On M4 and M5, `softplus` gives 0 above about 10.4.",
       "Writes `max(x, 0) + log(1 + exp(-abs(x)))`, with a polynomial for the logarithm, which "
       "keeps small results."},
      {Silu, Measured, "torch-ane guide hwx",
       "`silu` is about 5% off near zero. silu(0) is reported as -0.0013, and is -0.0017 in "
       "Apple's table.",
       "Writes `x/2 * (1 + tanh(x/2))`, unless samples show that its table is worth its error."},
      {ScaleAfterRounding, Measured, "forge#114",
       "On M5, a scalar factor after `floor`, `ceil` or `round` is dropped.",
       "Gives the factor the full shape."},
      {Rounding, Measured, "forge#116",
       "On M5, `round` is off by one from 1,024, and ties go away from zero.",
       "Keeps large values as they are, and sends ties to even."},
      {RowSlices, Measured, "roof",
       "On M1 and M2, a slice that starts inside the last axis turns values past 4,094 into inf. "
       "M4 and M5 are clean.",
       "Slices a transposed tensor on M1 to M3."},
      {ConcatOfSlices, Measured, "forge",
       "On M1 and M2, a `concat` of such slices has wrong elements at any magnitude.",
       "The same as for R41."},
      {Int8Activations, Measured, "forge#153",
       "On M1, M2 and M5, a product with int8 weights gives inf once an activation passes 4,094.",
       "Divides activations that may be larger by up to 16, and multiplies the weights' scales."},
      {NormOverflow, Unconfirmed, "guide forge",
       "A hand-built norm overflows on inputs from 256. This follows from R34.",
       "Divides by the largest magnitude, and then takes `reduce_l2_norm`."},
      {FailedCompiles, Conflicting, "guide julia",
       "One project advises 15 s between failed compiles, lest they slow the whole system's. "
       "Another meets about 50 refusals in a row with no pause. A crash of the service comes as an "
       "XPC error.",
       "Checks before compiling, and pauses only after a crash or a long burst of failures."},
      {SlowCompiles, Measured, "guide",
       "A compile can hang, and twelve or more branches that meet in one op add about 9 s.",
       "Sets a timeout, and joins at most eleven tensors at once."},
      {CompileCap, Conflicting, "maderix orion guide",
       "Two projects hit a cap of about 119 compiles in a process; a third mentions none.",
       "Caches by content, and unloads unused programs."},
      {IdleWakeUp, Measured, "guide",
       "On M1, the first call after 5 s of idling took about 260 ms, against 2.1 ms.",
       "Offers `warm_up()`."},
      {KeepAlive, Unconfirmed, "guide torch-ane",
       "Keep-alive calls are advised by some, and were blamed for kernel panics in an untraced "
       "report. A memory fault of the engine does panic the machine.",
       "Makes no such calls unasked, and checks the size of every surface."},
      {SerialRequests, Measured, "guide", "Requests run one at a time on M1.",
       "Uses the queue to overlap the host's work with the engine's."},
      {DispatchCost, Measured, "guide forge maderix",
       "A call costs 0.06 to 0.23 ms, whatever it does.",
       "Makes few segments, and leaves on the CPU those with less work than a call costs.",
       "Nothing: here the CPU is faster. To move it, remove the CPU op next to it."},
      {ConvForMatmul, Conflicting, "libane orion guide",
       "A 1x1 convolution is about three times as fast as a `matmul` with constant weights in two "
       "reports; a third says that the compiler converts it anyway.",
       "Writes every product with a constant matrix as a convolution."},
      {OnChipMemory, Conflicting, "guide orion torch-ane",
       "Speed drops once operands leave the on-chip memory: above 2 MB each on M1 and 4.72 MB on "
       "M5, or about 32 MB in all on M4.",
       "Computes a large attention in up to eleven pieces, each for some of its queries, and warns "
       "of other large operands."},
      {ChannelsFirst, Measured, "tmc libane",
       "The layout `[1, C, 1, S]` with a long last axis wastes the least of each row, and "
       "transposes are slow.",
       "Keeps that layout from one convolution to the next."},
      {WeightTraffic, Measured, "guide torch-ane orion",
       "Decoding one token at a time is bound by weight traffic: about 51 GB/s on M1, 57 on M4 and "
       "145 on M5. A CPU can be faster.",
       "Counts it in the estimate."},
      {StreamedWeights, Measured, "guide",
       "4-bit palettes and sparse weights stream, saving memory traffic, and per-channel int8 does "
       "from M2 on. Other forms are expanded when the program is compiled.",
       "Keeps the forms that stream, and expands the others."},
      {Int8Products, Measured, "maderix",
       "int8 weights with int8 activations ran 1.88 times as fast on M4.",
       "Keeps `quantize` and `dequantize` pairs.", "Quantize with one scale for the whole tensor."},
      {BakedConstants, Conflicting, "maderix orion",
       "Constants are baked in: a new weight file changed nothing on M5, though one project "
       "reloads weights.",
       "Compiles again, and offers parameters for weights that change."},
      {FedWeights, Measured, "forge maderix",
       "Weights that change can be passed as inputs to `matmul`.", "Does so for parameters."},
      {FedKernels, Measured, "guide",
       "A convolution with a run-time kernel works at batch 1, and crashes the compile service at "
       "batch 2.",
       "Writes patches and a `matmul`.", "Use a smaller kernel, or batch 1."},
      {GradientUnderflow, Measured, "maderix", "fp16 gradients underflow.",
       "Scales the loss in training."},
      {CostModel, Unconfirmed, "forge roof klincov",
       "Recorded times follow a sum: a fixed cost, the multiply-adds, and the bytes of weights, "
       "results and ports. The longer of arithmetic and memory traffic alone gives half the time, "
       "and a fifth for norms.",
       "Gives a sum fitted to those times as an estimate, for ranking alternatives."},
      {HexFloats, Measured, "libane forge", "An `fp16()` literal cannot have a decimal exponent.",
       "Writes hexadecimal floats."},
      {FixedPointSums, Measured, "espresso roof",
       "A dot product rounds each term to a multiple of 2^-16, drops smaller ones, and adds them "
       "exactly. The error is absolute, so small operands lose precision. This is aneext's fit to "
       "outputs recorded on M1 to M6.",
       "Emulates it. Scales up, by a power of two found in each run, the weights of a softmax over "
       "more than 256 values. Where it copies or sums values of unknown size with a product of its "
       "own, small and large "
       "values go through it apart, each at a fixed scale.",
       "Scale small operands up by a power of two, and the result back down."},
      {TiesAway, Measured, "espresso roof",
       "Sums, `add` and the cast of an fp32 port round to fp16 with ties away from zero, so 2,049 "
       "becomes 2,050.",
       "Emulates it."},
      {ActivationKnots, Measured, "omarchy espresso roof hwx",
       "Activations, powers of two, roots and reciprocals interpolate between 33 knots, rounding "
       "at "
       "each step. The knots of `gelu` and `silu` are not the function's own values.",
       "Emulates them."},
      {FusedSilu, Unconfirmed, "espresso",
       "Apple's compiler seems to turn `x * sigmoid(x)` into `silu`, with the error of R38. One "
       "recorded value shows it.",
       "Writes such a sigmoid with `tanh`, for the product alone."},
      {PaddedAxes, Unconfirmed, "guide forge julia",
       "`pad` is only known to run on height and width, and Apple's compiler has a message that "
       "refuses channels and batch.",
       "Concatenates constants on the other axes."},
      {ProbedOps, Measured, "julia",
       "On four Macs, `pixel_unshuffle` never ran, while `space_to_depth` and a `cast` from bool "
       "always did, as did `conv` with a bias, `layer_norm` with `gamma` and `beta` on the last "
       "axis, `gelu` and `silu`. `select`, `reverse` and `logical_and` failed on macOS 14 and ran "
       "on macOS 27.",
       "Writes `space_to_depth`, and casts the result of a comparison. On another axis, a norm's "
       "scale and shift become a `batch_norm` or `instance_norm` (R12). Keeps `reverse`, and "
       "`select` unless both sides are finite numbers: no arithmetic chooses exactly among "
       "infinities."},
      {Strides, Unconfirmed, "guide",
       "`conv_transpose` takes a stride of 1 or 2. Apple's compiler has messages that refuse its "
       "dilation, and a stride of 3 in `max_pool`.",
       "Writes a plain convolution and a shuffle, and slices the result of a denser pool."},
      {BlockSums, Measured, "roof espresso",
       "`reduce_sum` and `softmax` add blocks of 32 values three at a time, rounding each addition "
       "to 11 bits, and then add the blocks. From M3, each 8 values of a block are summed first. "
       "This is aneext's fit to recorded outputs.",
       "Emulates it."},
      {Winograd, Measured, "roof",
       "M5 computes a 3x3 convolution by Winograd's F(2, 3) along the width, with its transformed "
       "operands rounded to fp16. This is aneext's fit to one recorded output.",
       "Emulates it."},
  };
  return kRules;
}

std::span<const RuleSource> rule_sources() {
  static constexpr RuleSource kSources[] = {
      {"guide", "sbryngelson/ane-guide", "commit 9eb1afe; arXiv 2606.22283",
       "M1, M1 Max, M2 Pro, M5, M5 Pro"},
      {"forge", "sbryngelson/ANEForge", "0.4.0: emitter, capability tables, cost data",
       "M1 Max, M2 Pro, M5 Pro"},
      {"roof", "sbryngelson/ANEForge", "bench/results: the rooflines", "M1 to M6, but no M3"},
      {"maderix", "maderix/ANE", "commit d91c984", "M4; contributed M1, M3 and M5"},
      {"orion", "mechramc/Orion", "commit 65372ff", "M4 Max"},
      {"espresso", "christopherkarani/Espresso", "commit 6a32220", "M3 Max"},
      {"libane", "AmiraniLabs/libane", "0.8.2", "not stated"},
      {"tmc", "tmc/apple", "x/ane", "not stated"},
      {"torch-ane", "intexcor/torch-ane", "README; through Core AI", "M4"},
      {"julia", "pitsianis/AppleNeuralEngine.jl", "commit 2de0e5d: 195 probes of single ops",
       "M1 Pro, M2 Max and M4 on macOS 27; M2 Pro on macOS 14"},
      {"hwx", "joshuaswarren/mil-hwx-compiler",
       "verdicts of Apple's compiler on macOS 26; commit 739d2a7: the tables in compiled programs",
       "compiled for M1 and M2, and not run"},
      {"omarchy", "joshuaswarren/mlx-omarchy", "commit 24249ea: activations, under Linux", "M1"},
      {"klincov", "slavko-at-klincov-it/ANE-Training", "commit cfc91dc: timings", "M3 Pro, M4"},
      {"ct", "apple/coremltools", "issues; through Core ML", "various"},
  };
  return kSources;
}

}  // namespace aneext::compiler
