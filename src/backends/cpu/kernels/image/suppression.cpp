#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/registry.hpp"

namespace aneext::backends::cpu {
namespace {

struct Candidate {
  float score;
  std::int32_t index;
  std::int64_t label;
  float x, y, width, height;
};

float overlap_of(const Candidate& a, const Candidate& b) {
  const auto shared = [](float centre_a, float size_a, float centre_b, float size_b) {
    return std::max(0.0F, std::min(centre_a + size_a / 2, centre_b + size_b / 2) -
                              std::max(centre_a - size_a / 2, centre_b - size_b / 2));
  };
  const float intersection =
      shared(a.x, a.width, b.x, b.width) * shared(a.y, a.height, b.y, b.height);
  return intersection > 0 ? intersection / (a.width * a.height + b.width * b.height - intersection)
                          : 0;
}

/// One image's table of `fields` numbers for each of `boxes` boxes, in either op's layout.
struct BoxTable {
  Slot slot;
  std::int64_t boxes;
  std::int64_t fields;
  bool boxes_last;

  float& at(const Frame& frame, std::int64_t image, std::int64_t box, std::int64_t field) const {
    return frame.at(
        slot)[image * boxes * fields + (boxes_last ? field * boxes + box : box * fields + field)];
  }
};

struct Suppression {
  BoxTable boxes;
  BoxTable scores;
  Slot score_threshold;  ///< May be null.
  Slot iou_threshold;
  std::int64_t most_boxes;
  bool per_class;

  /// Leaves the boxes that survive at the front of `list`, best first, and counts them.
  std::int64_t select(const Frame& frame, std::int64_t image, Candidate* list) const {
    const float least_score =
        score_threshold ? *frame.at(score_threshold) : -std::numeric_limits<float>::infinity();
    const float most_overlap = *frame.at(iou_threshold);
    std::int64_t count = 0;
    for (std::int64_t box = 0; box < boxes.boxes; ++box) {
      std::int64_t label = 0;
      for (std::int64_t other = 1; other < scores.fields; ++other) {
        if (scores.at(frame, image, box, other) > scores.at(frame, image, box, label))
          label = other;
      }
      const float score = scores.at(frame, image, box, label);
      if (!(score >= least_score)) continue;
      list[count++] = {score,
                       static_cast<std::int32_t>(box),
                       per_class ? label : 0,
                       boxes.at(frame, image, box, 0),
                       boxes.at(frame, image, box, 1),
                       std::abs(boxes.at(frame, image, box, 2)),
                       std::abs(boxes.at(frame, image, box, 3))};
    }
    std::sort(list, list + count, [](const Candidate& a, const Candidate& b) {
      return a.score != b.score ? a.score > b.score : a.index < b.index;
    });
    std::int64_t kept = 0;
    for (std::int64_t i = 0; i < count && kept < most_boxes; ++i) {
      const auto hides = [&](const Candidate& better) {
        return better.label == list[i].label && overlap_of(better, list[i]) > most_overlap;
      };
      if (std::none_of(list, list + kept, hides)) list[kept++] = list[i];
    }
    return kept;
  }
};

/// `box` is -1 for padding.
void copy_box(const Frame& frame, std::int64_t image, const BoxTable& from, std::int64_t box,
              const BoxTable& to, std::int64_t place) {
  for (std::int64_t field = 0; field < from.fields; ++field) {
    to.at(frame, image, place, field) = box < 0 ? 0 : from.at(frame, image, box, field);
  }
}

}  // namespace

void plan_suppression(OpContext& context) {
  const mil::Op& op = context.op();
  const bool boxes_last = !op.has("score_threshold");
  const Shape& shape = op.shape("scores");
  const std::int64_t images = shape[0];
  const std::int64_t count = shape[boxes_last ? 2 : 1];
  const std::int64_t classes = shape[boxes_last ? 1 : 2];
  const std::int64_t most = op.integer("max_boxes");
  const Suppression rule{{context.input("boxes"), count, 4, boxes_last},
                         {context.input("scores"), count, classes, boxes_last},
                         context.input("score_threshold"),
                         context.input("iou_threshold"),
                         most,
                         op.flag("per_class_suppression")};
  const BoxTable boxes{context.output(0), most, 4, boxes_last};
  const BoxTable scores{context.output(1), most, classes, boxes_last};
  const Slot indices = context.output(2);
  const Slot counts = boxes_last ? Slot{} : context.output(3);
  const Slot scratch = context.scratch(static_cast<std::size_t>(count + 1) * sizeof(Candidate));
  context.add_work(images * count * std::min<std::int64_t>(most, 1024));
  context.emit([=](const Frame& frame) {
    auto* list = frame.at<Candidate>(scratch);
    for (std::int64_t image = 0; image < images; ++image) {
      const std::int64_t kept = rule.select(frame, image, list);
      if (counts) frame.at<std::int32_t>(counts)[image] = static_cast<std::int32_t>(kept);
      for (std::int64_t place = 0; place < most; ++place) {
        const std::int32_t box = place < kept ? list[place].index : -1;
        frame.at<std::int32_t>(indices)[image * most + place] = box;
        copy_box(frame, image, rule.boxes, box, boxes, place);
        copy_box(frame, image, rule.scores, box, scores, place);
      }
    }
  });
}

}  // namespace aneext::backends::cpu
