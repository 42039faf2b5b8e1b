#include "cli/terminal/screen.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/ranges.h"
#include "base/text.h"

namespace gpurota::cli {

namespace {

constexpr char kEscape = '\x1b';
constexpr size_t kLongestSequence = 4096;
constexpr size_t kLongestLine = 4096;

constexpr std::array kOtherScreens{47, 1047, 1049};
/// Wrapping, and the cursor.
constexpr std::array kOnByDefault{7, 25};
/// Cursor keys, the mouse, focus reports, bracketed paste and held updates.
constexpr std::array kOffByDefault{1, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 2004, 2026};

bool is_whole(std::string_view sequence) {
  if (sequence.size() < 2) return false;
  const char last = sequence.back();
  // CAN and SUB end any sequence.
  if (last == '\x18' || last == '\x1a') return true;
  if (sequence[1] == '[') return sequence.size() > 2 && (last >= '@' || last < ' ');
  if (std::string_view("]P_^X").find(sequence[1]) != std::string_view::npos)
    return last == '\a' || sequence.ends_with("\x1b\\");
  return last < ' ' || last > '/';
}

/// For the terminal's identity, the cursor, a mode, its size, a colour or the clipboard.
bool is_query(std::string_view sequence) {
  if (sequence[1] == '[') {
    return sequence.ends_with('c') || sequence.ends_with('n') || sequence.ends_with('t') ||
           sequence.ends_with("$p") || sequence == "\x1b[?u" ||
           (sequence[2] == '>' && sequence.ends_with('q'));
  }
  if (sequence[1] == ']') return sequence.find(";?") != std::string_view::npos;
  return sequence.starts_with("\x1bP$q") || sequence.starts_with("\x1bP+q") || sequence == "\x1bZ";
}

}  // namespace

std::string Screen::follow(std::string_view output) {
  std::string plain;
  for (const char byte : output) {
    if (sequence_.empty() && byte != kEscape) {
      plain += byte;
      line_ += byte;
      line_has_text_ = byte != '\n' && (line_has_text_ || byte != '\r');
    } else if (sequence_ += byte; is_whole(sequence_) || sequence_.size() > kLongestSequence) {
      const std::string sequence = std::exchange(sequence_, {});
      has_sequences_ = true;
      if (is_query(sequence)) continue;
      plain += sequence;
      note_modes(sequence);
      // To repeat a change of screens would clear one.
      if (!sequence.starts_with("\x1b[?")) line_ += sequence;
    }
    if (byte == '\n' || line_.size() > kLongestLine || is_full_screen()) line_.clear();
  }
  return plain;
}

void Screen::note_modes(std::string_view sequence) {
  const bool set = sequence.ends_with('h');
  if (!sequence.starts_with("\x1b[?") || !(set || sequence.ends_with('l'))) return;
  for (const std::string_view word : split(sequence.substr(3, sequence.size() - 4), ";")) {
    const int mode = parse_number<int>(word).value_or(0);
    const bool usual = contains(kOnByDefault, mode);
    if (!usual && !contains(kOffByDefault, mode) && !contains(kOtherScreens, mode)) continue;
    if (set == usual) changed_.erase(mode);
    if (set != usual) changed_.insert(mode);
  }
}

bool Screen::is_full_screen() const {
  return std::any_of(changed_.begin(), changed_.end(),
                     [](int mode) { return contains(kOtherScreens, mode); });
}

std::string Screen::notice(std::string_view line, unsigned rows) const {
  // On the last row, without wrapping, and with the cursor put back.
  if (is_full_screen())
    return fmt::format(
        "\x1b"
        "7\x1b[{};1H\x1b[?7l\x1b[0;7m{}\x1b[0m\x1b[K\x1b[?7h\x1b"
        "8",
        rows, line);
  if (line_.empty() && line_has_text_) return fmt::format("\r\n{}\r\n", line);
  return fmt::format("\r\x1b[K{}\r\n{}", line, line_);
}

std::string Screen::put_back() {
  // CAN ends a sequence that was cut short.
  std::string undoing = sequence_.empty() ? "" : "\x18";
  // A full-screen program may also have left a scrolling region, and the keypad in its own mode.
  if (is_full_screen()) undoing += "\x1b[r\x1b>";
  for (const int mode : changed_)
    undoing += fmt::format("\x1b[?{}{}", mode, contains(kOnByDefault, mode) ? 'h' : 'l');
  if (has_sequences_) undoing += "\x1b[0m";
  sequence_.clear();
  changed_.clear();
  has_sequences_ = false;
  return undoing;
}

}  // namespace gpurota::cli
