"""Times ducc0's gridder on arrays in the working directory.

Usage: run_ducc0.py SIZE CELL_RAD single|double EPSILON

It includes the w term if any w is not 0, and prints how many seconds the gridder took. It writes the result to
the file `image`, oriented as readout's images are.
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
uvw = np.fromfile("uvw", "<f8").reshape(-1, 3) * [LIGHT_SPEED, -LIGHT_SPEED, LIGHT_SPEED]
re, im, weight = np.fromfile("samples", "<f8").reshape(-1, len(hz), 3).transpose(2, 0, 1)
value, weight = (re + 1j * im).astype(f"c{precision}"), weight.astype(precision, order="C")
grid = {"npix_x": size, "npix_y": size, "pixsize_x": cell, "pixsize_y": cell}

w_term = {"do_wgridding": uvw[:, 2].any(), "divide_by_n": False}

start = time.perf_counter()
image = vis2dirty(uvw=uvw, freq=hz, vis=value, wgt=weight, epsilon=epsilon, nthreads=1, **grid, **w_term)
print(time.perf_counter() - start)
(image.T.astype("<f8") / weight.sum(dtype=float)).tofile("image")
