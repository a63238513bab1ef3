"""Once this is imported, a `multiprocessing.Pool` is one forked process.

The map metrics ask for 24. After mmcv's `init_dist` they are spawned, and each takes 750 MB for its imports.
"""

import multiprocessing.pool


class OneProcess(multiprocessing.pool.Pool):
    def __init__(self, _processes, *arguments, context=None):
        super().__init__(1, *arguments, context=multiprocessing.get_context("fork"))


multiprocessing.pool.Pool = OneProcess
