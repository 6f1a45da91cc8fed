// Measures hw/sim/ddr.h from the outside, with an ideal master.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "ddr.h"

struct Bench {
    std::vector<uint8_t> memory = std::vector<uint8_t>(1 << 16);
    Ddr ddr{memory.data(), memory.size(), 0, 0.75, false, 1};
    double cycles = 0, beats_read = 0;

    bool tick(const Request &request = {}) {
        const bool taken = !ddr.waitrequest;
        ddr.tick(request);
        ++cycles;
        beats_read += ddr.data_valid;
        return taken;
    }
    void read(uint32_t beats) { while (!tick({true, false, 0, beats, 0xFFFF})) {} }
    void write(uint32_t beats) {
        for (uint32_t i = 0; i < beats; ++i)
            while (!tick({false, true, 0, beats, 0xFFFF, {1}})) {}
    }
};

int main() {
    Bench reads, writes, mixed, single, late, queue, rogue;
    for (int i = 0; i < 2000; ++i) reads.read(64), writes.write(64), mixed.read(64), mixed.write(64);
    std::printf("read_rate %f\n", reads.beats_read / reads.cycles);
    std::printf("write_rate %f\n", 2000 * 64 / writes.cycles);
    std::printf("cycles_per_alternating_burst %f\n", mixed.cycles / 4000);

    double least = 1e9, slow = 0;
    for (int i = 0; i < 10000; ++i) {
        const double asked = single.cycles;
        single.read(1);
        while (!single.ddr.data_valid) single.tick();
        least = std::min(least, single.cycles - asked);
        slow += single.cycles - asked >= 70;
    }
    std::printf("least_latency %f\nshare_of_slow_reads %f\n", least, slow / 10000);

    late.write(1);
    while (!late.memory[0]) late.tick();
    std::printf("write_delay %f\n", late.cycles);

    int pending = 0;
    while (queue.tick({true, false, 0, 1, 0xFFFF})) ++pending;
    std::printf("most_pending %d\n", pending);

    rogue.tick({false, true, 0, 2, 0xFFFF});
    rogue.read(1);
    std::printf("broken_rule_noticed %d\n", rogue.ddr.violation != nullptr);
}
