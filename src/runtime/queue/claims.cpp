#include "runtime/queue/claims.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

namespace aneext::runtime {

namespace {

// A region starts less than 2^width bytes before any address in it, which bounds a search.
using RegionKey = std::tuple<int /*width*/, std::uintptr_t /*begin*/, std::size_t, bool>;
using RegionIndex = std::map<RegionKey, std::shared_ptr<Region>>;

/// The regions that have an owner. Never destroyed, as the scheduler is not.
RegionIndex& owned_regions() {
  static auto* const regions = new RegionIndex;
  return *regions;
}

RegionKey region_key(const Access& access) {
  return {static_cast<int>(std::bit_width(access.size)),
          reinterpret_cast<std::uintptr_t>(access.data), access.size, access.writes};
}

template <class Visit>
void for_each_overlapping_region(const Access& access, const Visit& visit) {
  const RegionIndex& regions = owned_regions();
  const auto first = [&](int width, std::uintptr_t from) {
    return regions.lower_bound({width, from, 0, false});
  };
  const auto begin = reinterpret_cast<std::uintptr_t>(access.data);
  for (auto group = regions.begin(); group != regions.end();) {
    const int width = std::get<0>(group->first);
    const std::uintptr_t reach = (std::uintptr_t{2} << (width - 1)) - 1;
    const auto last = first(width, begin + access.size);
    for (auto at = first(width, begin - std::min(begin, reach)); at != last; ++at) {
      if (std::get<1>(at->first) + std::get<2>(at->first) > begin) visit(at->second);
    }
    group = first(width + 1, 0);
  }
}

}  // namespace

Claims::Claims(std::span<const Access> accesses) {
  std::map<std::shared_ptr<Region>, std::uint64_t> roles;
  for (const Access& access : accesses) {
    if (access.size == 0) continue;
    for_each_overlapping_region(access, [&](const std::shared_ptr<Region>& region) {
      // The owners of one region see each other as it is.
      if ((access.writes || region->access.writes) &&
          region_key(access) != region_key(region->access))
        roles[region] |= Region::kGuests;
    });
  }
  for (const Access& access : accesses) {
    if (access.size == 0) continue;
    const auto entry =
        owned_regions().try_emplace(region_key(access), std::make_shared<Region>(access)).first;
    roles[entry->second] |= Region::kOwners;
  }
  claims_.reserve(roles.size());
  for (const auto& [region, role] : roles) {
    const bool owns = (role & Region::kOwners) != 0;
    const bool excludes_owners = (role & Region::kGuests) != 0 || region->access.writes;
    claims_.push_back(
        {region, role, (owns ? Region::kGuests : 0) | (excludes_owners ? Region::kOwners : 0)});
    if (owns) ++region->owners;
  }
}

Claims& Claims::operator=(Claims&& other) noexcept {
  claims_.swap(other.claims_);
  std::swap(scheduled_, other.scheduled_);
  return *this;
}

Claims::~Claims() {
  set_scheduled(false);
  for (const Claim& claim : claims_) {
    if ((claim.roles & Region::kOwners) != 0 && --claim.region->owners == 0)
      owned_regions().erase(region_key(claim.region->access));
  }
}

void Claims::set_scheduled(bool scheduled) noexcept {
  if (std::exchange(scheduled_, scheduled) == scheduled) return;
  for (const Claim& claim : claims_) {
    Region& region = *claim.region;
    const auto count = [&](std::size_t& users, std::uint64_t half) {
      if ((claim.roles & half) == 0) return;
      if (scheduled ? users++ == 0 : --users == 0) region.word ^= half & Region::kScheduled;
    };
    count(region.scheduled_owners, Region::kOwners);
    count(region.scheduled_guests, Region::kGuests);
  }
}

void Claims::forget_runs() {
  for (const auto& [key, region] : owned_regions()) region->word &= Region::kScheduled;
}

std::uint64_t Claims::rivals() const noexcept {
  std::uint64_t found = 0;
  for (const Claim& claim : claims_) found |= claim.region->word.load() & claim.rivals;
  return found;
}

}  // namespace aneext::runtime
