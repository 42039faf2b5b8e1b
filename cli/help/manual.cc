#include "cli/help/manual.h"

#include <fcntl.h>

#include <algorithm>
#include <vector>

#include "base/fd.h"
#include "base/files.h"
#include "base/install.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/output.h"

namespace gpurota::cli {

namespace {

constexpr std::string_view kConventions = R"(.SH ENVIRONMENT
.TP
.B GPUROTA_SOCKET
The agent to talk to; by default /run/gpurota/agent.sock.
.TP
.B NO_COLOR
Unless it is empty, states have no colour on a terminal either.
.SH EXIT STATUS
.TP
.B 0
Done.
.TP
.B 1
A check failed, or what was waited for has not finished.
.TP
.B 2
A usage error, or a refused request.
.TP
.B 125
A failure of gpurota's own, such as no agent.
.PP
The commands run and wait exit as the job did.
.SH SEE ALSO
The guides in share/doc/gpurota, beside these pages' share/man.
)";

/// Text that roff sets as it is, so that it can be copied from the page to a shell.
std::string roff(std::string_view text) {
  std::string set = "\\&";
  for (const char letter : text) {
    switch (letter) {
      case '\\':
        set += "\\e";
        break;
      case '-':
        set += "\\-";
        break;
      case '\'':
        set += "\\(aq";
        break;
      case '"':
        set += "\\(dq";
        break;
      case '`':
        set += "\\(ga";
        break;
      case '~':
        set += "\\(ti";
        break;
      case '^':
        set += "\\(ha";
        break;
      default:
        set += letter;
    }
  }
  return set;
}

std::string page_name(const Command& command) { return "gpurota-" + join(split(command.name, " "), "-"); }

std::string heading(std::string_view name, std::string_view summary) {
  return fmt::format(".TH {0} 1 \"\" \"gpurota {1}\" \"gpurota manual\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {2}\n",
                     name, version(), roff(summary));
}

std::string synopsis(const Command& command) {
  std::string words;
  if (std::ranges::any_of(command.options, [](const Option& option) { return !option.is_positional(); }))
    words = " [OPTIONS]";
  for (const Option& option : command.options) {
    if (!option.is_positional()) {
      if (option.count == Option::kRequired) words += fmt::format(" {} {}", option.names, option.value);
    } else if (option.count == Option::kOptional) {
      words += fmt::format(" [{}]", option.names);
    } else {
      words += fmt::format(" {}{}", option.names, option.count == Option::kRepeated ? "..." : "");
    }
  }
  if (command.takes_program) words += command.program_is_optional ? " [[--] COMMAND...]" : " [--] COMMAND...";
  return fmt::format(".SH SYNOPSIS\n\\fBgpurota {}\\fR{}\n", roff(command.name), roff(words));
}

std::string command_page(const Command& command) {
  std::string page = heading(page_name(command), command.summary) + synopsis(command) + ".SH OPTIONS\n";
  std::vector<Option> options = command.options;
  options.push_back({"-h,--help", "", "print the options and examples"});
  for (const Option& option : options) {
    page += fmt::format(".TP\n\\fB{}\\fR", roff(join(split(option.names, ","), ", ")));
    if (!option.value.empty()) page += fmt::format(" \\fI{}\\fR", roff(option.value));
    page += fmt::format("\n{}\n", roff(option.help));
  }
  page += ".SH EXAMPLES\n.nf\n";
  for (const std::string_view line : split(command.examples, "\n")) page += roff(trim(line)) + "\n";
  return page + ".fi\n.SH SEE ALSO\n.BR gpurota (1)\n";
}

std::string overview_page(const std::vector<Command>& commands) {
  std::string page = heading("gpurota", "share GPUs by time") +
                     ".SH SYNOPSIS\n\\fBgpurota\\fR COMMAND [OPTIONS]\n.br\n\\fBgpurota \\-\\-version\\fR\n"
                     ".SH COMMANDS\n";
  for (const Command& command : commands) {
    page += fmt::format(".TP\n\\fB{}\\fR\n{}; see \\fB{}\\fR(1)\n", roff(command.name), roff(command.summary),
                        roff(page_name(command)));
  }
  return page.append(kConventions);
}

Result<> write_page(const std::string& directory, const std::string& name, std::string_view page) {
  const std::string path = fmt::format("{}/{}.1", directory, name);
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  if (!file) return fail_errno("cannot write {}", path);
  TRY(write_all(file.get(), page));
  print_line(name + ".1");
  return {};
}

}  // namespace

Result<> write_manual(const std::string& directory) {
  const std::vector<Command> commands = all_commands();
  for (const Command& command : commands)
    TRY(write_page(directory, page_name(command), command_page(command)));
  return write_page(directory, "gpurota", overview_page(commands));
}

}  // namespace gpurota::cli
