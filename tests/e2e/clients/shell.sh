#!/bin/bash
# Prints what a preloaded library could change in a shell: signals, descriptors, threads and exit codes.
if grep -q libgpurota /proc/$$/maps; then echo yes; else echo no; fi >>has-shim

trap 'echo trapped USR1' USR1
kill -USR1 $$
yes | head -n 1
echo "writer ${PIPESTATUS[0]}"
{ sh -c 'kill $$'; } 2>/dev/null
echo "killed $?"
echo "nested $(sh -c 'exec env echo "$(echo inner)"')"
echo "descriptors $(sh -c 'cd /proc/$$/fd && echo *')"
awk '/^Threads:/ { print "threads", $2 }' /proc/$$/status
grep -E '^Sig(Blk|Cgt)' /proc/self/status
exit 7
