// Keeps nlohmann-json, which is slow to compile, out of every file that prints JSON.
#include "scheduler/json/json.h"

#include <nlohmann/json.hpp>

namespace gpurota {

namespace {

using Document = nlohmann::ordered_json;

struct Converter {
  Document operator()(const auto& scalar) const { return scalar; }

  Document operator()(const Json::Array& items) const {
    Document array = Document::array();
    for (const Json& item : items) array.push_back(std::visit(*this, item.value()));
    return array;
  }

  Document operator()(const Json::Object& members) const {
    Document object = Document::object();
    for (const auto& [name, member] : members) object[name] = std::visit(*this, member.value());
    return object;
  }
};

}  // namespace

Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(const Json& other) = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;

std::string Json::dump() const {
  return std::visit(Converter{}, value_).dump(2, ' ', true, Document::error_handler_t::replace);
}

std::string Json::dump_compact() const {
  return std::visit(Converter{}, value_).dump(-1, ' ', true, Document::error_handler_t::replace);
}

}  // namespace gpurota
