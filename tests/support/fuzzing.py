"""What the fuzzers share, with their command line: `SECONDS [FIRST_SEED]`."""

import faulthandler
import linecache
import re
import sys
import time
from collections import Counter

from talweg.problem.traced.paths import DISAGREES

LONGEST_CASE = 120  # Seconds, after which a case counts as a hang and ends the run.


def define(name, source, seed, scope):
    """Return the function of this name in `source`, which the tracer can read like a file."""
    file = f"<program {seed}>"
    linecache.cache[file] = (0, None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), scope)
    return scope[name]


def why_untraced(error):
    """Return the reason in a `TraceError`, or None if it tells of a wrong trace."""
    reason = re.sub(r".*the function (.*?)( \(<.*)?\.$", r"black box: \1", str(error))
    return None if DISAGREES in reason else reason


def fuzz(check_case):
    """Call `check_case` on one seed after another, and tally what it returns or raises."""
    deadline, outcomes = time.monotonic() + float(sys.argv[1]), Counter()
    seed = int(sys.argv[2]) if sys.argv[2:] else int(time.time()) * 1000
    print(f"From seed {seed}", flush=True)
    faulthandler.enable()
    while not outcomes or time.monotonic() < deadline:
        faulthandler.dump_traceback_later(LONGEST_CASE, exit=True)
        try:
            outcomes[check_case(seed)] += 1
        except Exception as error:
            outcomes["failed"] += 1
            notes = getattr(error, "__notes__", [])
            print(f"\nSeed {seed}: {error!r:.500}", *notes, sep="\n", flush=True)
        seed += 1
    print(f"{outcomes.total()} cases, {outcomes['failed']} failures")
    for outcome, count in outcomes.most_common():
        print(f"{count:8} {outcome}")
    sys.exit(outcomes["failed"] > 0)
