"""decoding_server.py RUNTIME THREADS FILE CONTEXT FOLDER: decodes from Python, feeding the presents back.

It answers a number of tokens with their median milliseconds, and leaves the last logits in FOLDER.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
from runners import OURS
from stream_server import open_ours, open_theirs
from traffic import decode, empty_cache


def main() -> None:
    runtime, threads, file, context, folder = sys.argv[1:]
    version, (session,) = (open_ours if runtime == OURS else open_theirs)([file], int(threads))
    random, first = np.random.default_rng(0), int(context)
    start = {
        name: random.standard_normal((1, empty.shape[1], first, empty.shape[3]), np.float32) / 4
        for name, empty in empty_cache(session).items()
    }
    print(version, flush=True)
    for line in sys.stdin:
        cache, times = dict(start), []
        for position in range(first, first + int(line)):
            feeds = {
                "input_ids": random.integers(3, 40000, (1, 1)),
                "attention_mask": np.ones((1, position + 1), np.int64),
                "position_ids": np.array([[position]]),
            }
            before = time.perf_counter()
            logits = decode(session, feeds, cache)
            times.append(time.perf_counter() - before)
        np.save(Path(folder, f"{runtime}.npy"), logits)
        print(1e3 * statistics.median(times), flush=True)


if __name__ == "__main__":
    main()
