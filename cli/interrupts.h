// Ctrl-C and its kin, for the commands that have something to clean up.
#pragma once

namespace gpurota::cli {

/// From now on SIGINT, SIGTERM and SIGHUP (except under nohup) are counted, and end nothing. A closed
/// standard output shows in `output_failed`.
void catch_interrupts();

/// They end the process again.
void stop_catching_interrupts();

/// How many have come.
int interrupt_count();

}  // namespace gpurota::cli
