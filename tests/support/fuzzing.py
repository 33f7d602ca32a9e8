"""The command line of the fuzzers: `SECONDS [FIRST_SEED]`."""

import faulthandler
import sys
import time
from collections import Counter

LONGEST_CASE = 120  # Seconds, after which a case counts as a hang and ends the run.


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
