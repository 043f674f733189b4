/* Subtracts a pedestal from every hit's charge, and drops the hits that have no charge left.
 *
 *     cc -O2 -I readout/sdk readout/sdk/examples/pedestal.c -o pedestal
 */
#include "readout.h"

int main(void) {
    const int32_t pedestal = (int32_t)readout_param("pedestal");
    readout_batch batch = readout_open();
    while (readout_next(&batch)) {
        const readout_hits hits = batch.hits;
        for (size_t i = 0; i < hits.count; i++) {
            hits.charge[i] -= pedestal;
            hits.keep[i] = hits.charge[i] > 0;
        }
    }
    return 0;
}
