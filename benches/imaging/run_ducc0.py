"""Times ducc0's gridder on arrays in the working directory.

Usage: run_ducc0.py SIZE CELL_RAD single|double EPSILON

It calls the gridder twice and prints how many seconds the second call took. It writes the result to the file
`image`, oriented as readout's images are.
"""

import sys
import time

import numpy as np
from ducc0.wgridder import vis2dirty

LIGHT_SPEED = 299_792_458

size, cell, precision, epsilon = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3], float(sys.argv[4])
hz = np.fromfile("hz", "<f8")
# ducc0's Fourier kernel is exp(+2πi (ul + vm)). readout's has the opposite sign, and its l falls as the
# pixel's x rises. Negating v accounts for both.
uvw = np.fromfile("uvw", "<f8").reshape(-1, 3) * [LIGHT_SPEED, -LIGHT_SPEED, 0]
re, im, weight = np.fromfile("samples", "<f8").reshape(-1, len(hz), 3).transpose(2, 0, 1)
value, weight = (re + 1j * im).astype(f"c{precision}"), weight.astype(precision, order="C")
grid = {"npix_x": size, "npix_y": size, "pixsize_x": cell, "pixsize_y": cell}

for _ in range(2):
    start = time.perf_counter()
    image = vis2dirty(
        uvw=uvw, freq=hz, vis=value, wgt=weight, epsilon=epsilon, do_wgridding=False, nthreads=1, **grid
    )
    seconds = time.perf_counter() - start
print(seconds)
(image.T.astype("<f8") / weight.sum(dtype=float)).tofile("image")
