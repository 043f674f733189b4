// Makes an event, in the state `single`, of every hit that is large enough on its own. No hit affects
// another, so its actor can have `window_ns = 0`, and take batches as they come.
//
//     c++ -O2 -I readout/sdk readout/sdk/examples/singles.cpp -o singles
#include "readout.h"

int main() {
    const double least = readout_param("least");
    auto batch = readout_open();
    while (readout_next(&batch)) {
        const auto &hits = batch.hits;
        for (size_t i = 0; i < hits.count; i++) {
            if (hits.charge[i] < least) continue;
            const auto event = readout_add_event(&batch, hits.time_ns[i], hits.time_ns[i], 1, hits.charge[i]);
            readout_set_state(&batch, event, "single");
        }
    }
}
