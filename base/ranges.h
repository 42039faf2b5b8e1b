// What <algorithm> lacks before C++23.
#pragma once

#include <algorithm>
#include <initializer_list>

namespace gpurota {

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

/// For a list that is written out: `contains({48, 94}, xid)`.
template <class Item, class Value>
bool contains(std::initializer_list<Item> items, const Value& value) {
  return std::find(items.begin(), items.end(), static_cast<Item>(value)) != items.end();
}

}  // namespace gpurota
