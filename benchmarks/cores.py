"""Compare two cores' sampling rate with one's, and exit 1 below 1.6 times.

python cores.py [WORKLOAD ...]

Nothing else should be running.
"""

import sys

from versus import run

TARGET = 1.6

if __name__ == "__main__":
    short = False
    for workload in sys.argv[1:] or ["radon", "chem97", "verbagg"]:
        # Steps and not effective draws, whose estimates would only add noise.
        one, two = (run(workload, "ppl", {}, cores)["steps_per_s"] for cores in (1, 2))
        print(f"{workload}: {one:,.0f} and {two:,.0f} draws a second, {two / one:.2f}x", flush=True)
        short |= two / one < TARGET
    sys.exit(short)
