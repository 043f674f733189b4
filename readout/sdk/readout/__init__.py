"""Engines in Python for the `readout` appliance.

A `process` actor starts the program. Each batch is NumPy arrays over shared memory, which the program edits in
place. The arrays are overwritten when the loop asks for the next batch, so copy whatever is to be kept.

    import readout

    least = readout.param("least", 100)
    for batch in readout.batches():
        batch.hits.keep = batch.hits.charge >= least
"""

from ._batch import MISSING, Batch, Events, Hits
from ._connection import batches, param, secret

__all__ = ["MISSING", "Batch", "Events", "Hits", "batches", "param", "secret"]
