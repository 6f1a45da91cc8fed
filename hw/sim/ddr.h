// The DDR model: one Avalon-MM port of 128 bits, in order, at 100 MHz. docs/speed.md gives the
// figures and their sources. It also checks the master against the Avalon rules.
#pragma once
#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>

using Beat = std::array<uint32_t, 4>;

struct Request {
    bool read = false, write = false;
    uint32_t address = 0, beats = 0, enables = 0;
    Beat data{};

    bool operator!=(const Request &other) const {
        return read != other.read || write != other.write || address != other.address ||
               beats != other.beats || enables != other.enables || (write && data != other.data);
    }
};

class Ddr {
public:
    bool waitrequest = false, data_valid = false, silent = false;
    Beat data{};
    const char *violation = nullptr;

    Ddr(uint8_t *memory, uint64_t bytes, uint64_t base, double beats_per_cycle, bool stress,
        uint32_t seed)
        : memory(memory), beats(bytes / sizeof(Beat)), base(base / sizeof(Beat)),
          rate(beats_per_cycle * REFRESH_PERIOD / (REFRESH_PERIOD - REFRESH_CYCLES)),
          stress(stress), random(seed) {}

    // Takes what the master drove in this cycle, and sets the outputs for the next.
    void tick(const Request &request) {
        accept(request);
        ++now;
        while (!late_writes.empty() && late_writes.front().due <= now) {
            apply(late_writes.front());
            late_writes.pop_front();
        }
        data_valid = false;
        if (!silent) {
            if (held.read && pending_reads < MAX_PENDING) start_read();
            if (has_data_slot()) move_beat();
        }
        const bool full = held.read || held.write || pending_reads == MAX_PENDING;
        waitrequest = full || silent || (stress && chance(0.3));
    }

private:
    static constexpr int REFRESH_PERIOD = 780, REFRESH_CYCLES = 30, TURNAROUND = 10;
    static constexpr int MAX_PENDING = 8, MAX_BURST = 128, WRITE_DELAY = 120;

    struct ReadBeat { uint64_t due; Beat data; bool last; };
    struct WriteBeat { uint64_t due; uint32_t address, enables; Beat data; };

    uint8_t *memory;
    const uint64_t beats, base;
    const double rate;
    const bool stress;
    std::mt19937 random;
    uint64_t now = 0;
    double credit = 0;
    int pending_reads = 0, turning = 0;
    bool writing = false;
    Request held, stalled, burst;
    uint32_t burst_beat = 0;
    std::deque<ReadBeat> read_beats;
    std::deque<WriteBeat> late_writes;

    bool chance(double probability) { return random() < probability * 4294967296.0; }

    void accept(const Request &request) {
        if ((stalled.read || stalled.write) && request != stalled)
            violation = "a command changed under waitrequest";
        stalled = waitrequest ? request : Request{};
        if (waitrequest || !(request.read || request.write)) return;

        if (request.read && request.write) violation = "read and write were high together";
        if (request.beats < 1 || request.beats > MAX_BURST) violation = "a burst has a bad length";
        if (burst_beat && (request.read || request.address != burst.address ||
                           request.beats != burst.beats))
            violation = "a write burst was cut short";
        if (request.address < base || request.address - base + request.beats > beats)
            violation = "a burst left the DMA buffer";
        if (violation) return;

        held = request;
        if (request.write) {
            burst = request;
            held.address += burst_beat;
            burst_beat = (burst_beat + 1) % request.beats;
        }
    }

    int latency() {
        if (stress) return 1 + random() % (chance(0.05) ? 500 : 30);
        return chance(0.0001) ? 120 : chance(0.03) ? 70 : 20;
    }

    void start_read() {
        // The port's own writes are in order with its reads, however late others see them.
        for (const WriteBeat &write : late_writes)
            if (write.address - held.address < held.beats) apply(write);
        const uint64_t due = now - 1 + latency();
        for (uint32_t i = 0; i < held.beats; ++i) {
            read_beats.push_back({due, {}, i + 1 == held.beats});
            std::memcpy(&read_beats.back().data, at(held.address + i), sizeof(Beat));
        }
        ++pending_reads;
        held = {};
    }

    bool has_data_slot() {
        if (now % REFRESH_PERIOD < REFRESH_CYCLES) return false;
        const bool wants_write = read_beats.empty() && held.write;
        if (turning) return --turning, false;
        if ((wants_write || !read_beats.empty()) && wants_write != writing) {
            writing = wants_write;
            turning = TURNAROUND - 1;
            return false;
        }
        // An idle port saves up one beat at most.
        if (credit < 1) credit += rate;
        return credit >= 1 && !(stress && chance(0.2));
    }

    void move_beat() {
        if (!read_beats.empty()) {
            if (read_beats.front().due > now) return;
            data = read_beats.front().data;
            data_valid = true;
            pending_reads -= read_beats.front().last;
            read_beats.pop_front();
        } else if (held.write) {
            late_writes.push_back({now + WRITE_DELAY, held.address, held.enables, held.data});
            held = {};
        } else {
            return;
        }
        credit -= 1;
    }

    uint8_t *at(uint32_t address) { return memory + (address - base) * sizeof(Beat); }

    void apply(const WriteBeat &write) {
        const auto *bytes = reinterpret_cast<const uint8_t *>(write.data.data());
        for (size_t i = 0; i < sizeof(Beat); ++i)
            if (write.enables >> i & 1) at(write.address)[i] = bytes[i];
    }
};
