"""The accuracy fuzzer: python -m tests.accuracy FIRST_SEED LAST_SEED [--show]"""

import sys
from collections import Counter

from tests.accuracy.judge import fault, share, spelled
from tests.accuracy.motifs import case

seeds, failed, tally = range(int(sys.argv[1]), int(sys.argv[2])), 0, Counter()
for seed in seeds:
    model, feeds = case(seed)
    if found := fault(model, feeds, fired := Counter(), tally):
        failed += 1
        print(f"seed {seed}: {found}, after {', '.join(fired)}", flush=True)
        if "--show" in sys.argv:
            print(spelled(model))
for dtype, verdict in sorted(tally):
    print(f"{dtype}: {share(tally, dtype, verdict):.2%} of elements {verdict}")
print(f"{failed} of {len(seeds)} seeds fail")
sys.exit(failed > 0)
