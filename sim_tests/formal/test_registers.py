"""An access that gets no answer freezes Linux, so the slaves must answer them all."""

from amaranth import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from boards.de10_nano.lightweight import AXI3, LightweightSlave
from hw import registers
from hw.config import SHIPPED
from hw.core.register_file import READ_LATENCY, RegisterFile
from hw.registers import Register
from sim_tests.formal.prover import Proof, anything
from sim_tests.formal.shipped import core_with

LONGEST_WAIT = READ_LATENCY + 4


def test_the_core_answers_each_read_once(tmp_path):
    p = core_with(RegisterFile)
    port = p.unit("").registers
    p.promise(port.readdatavalid == p.past(port.read, READ_LATENCY))
    asked_identity = p.past(port.read & (port.address == Register.IDENTITY // 4), READ_LATENCY)
    p.promise(port.readdata == registers.MAGIC, when=asked_identity)
    p.reach(asked_identity & p.past(port.readdatavalid))
    p.check(tmp_path, induction=READ_LATENCY + 2, cover=10)


def test_the_bridge_answers_each_burst_even_while_the_core_resets(tmp_path):
    top, slave, register_file = Module(), LightweightSlave(registers.SPAN), RegisterFile(SHIPPED)
    top.submodules.slave = slave
    top.submodules.register_file = ResetInserter(slave.offline)(register_file)
    wiring.connect(top, slave.registers, register_file.port)
    p, axi = Proof(top), slave.axi
    masters_pins = (getattr(axi, name) for name, pin in AXI3.members.items() if pin.flow == Out)
    p.m.d.comb += anything(slave.offline, *masters_pins)

    def pins(channel, *names):
        return [getattr(axi, channel + name) for name in names]

    def holds_until_taken(claim, channel, *names):
        valid, ready, *payload = pins(channel, "valid", "ready", *names)
        claim(valid & (Cat(payload) == p.past(Cat(payload))), when=p.past(valid & ~ready))
        return valid & ready

    aw, ar = (holds_until_taken(p.assume, channel, "id", "len") for channel in ("aw", "ar"))
    w = holds_until_taken(p.assume, "w", "last")
    b = holds_until_taken(p.promise, "b", "id", "resp")
    r = holds_until_taken(p.promise, "r", "id", "resp", "data", "last")

    wants_data, owes_response, owed_beats, burst_id = Signal(), Signal(), Signal(5), Signal(12)
    p.m.d.sync += [
        wants_data.eq(aw | wants_data & ~(w & axi.wlast)),
        owes_response.eq(w & axi.wlast | owes_response & ~b),
        owed_beats.eq(Mux(ar, axi.arlen + 1, owed_beats - r)),
        burst_id.eq(Mux(aw, axi.awid, Mux(ar, axi.arid, burst_id))),
    ]
    in_burst = wants_data | owes_response | (owed_beats != 0)
    p.promise(~in_burst & (aw != ar), when=aw | ar)
    p.promise(wants_data, when=w)
    p.promise(owes_response & (axi.bid == burst_id) & (axi.bresp == 0), when=axi.bvalid)
    p.promise((owed_beats != 0) & (axi.rid == burst_id) & (axi.rresp == 0), when=axi.rvalid)
    p.promise(axi.rlast == (owed_beats == 1), when=axi.rvalid)

    # Each handshake comes within a fixed time, unless the master is the one to keep it waiting.
    slaves_turn = Mux(
        in_burst,
        wants_data & axi.wvalid | owes_response & ~axi.bvalid | (owed_beats != 0) & ~axi.rvalid,
        axi.awvalid | axi.arvalid,
    )
    waited = Signal(range(LONGEST_WAIT + 2))
    p.m.d.sync += waited.eq(Mux(slaves_turn & ~(aw | ar | w), waited + 1, 0))
    p.promise(waited <= LONGEST_WAIT)

    def state(*names):
        return p.in_state("slave", *names)

    reading = state("READ_ASK", "READ_WAIT", "READ_DATA")
    p.lemma((axi.awready == state("WRITE_ADDRESS")) & (axi.arready == state("READ_ADDRESS")))
    p.lemma((wants_data == state("WRITE_DATA")) & (axi.wready == wants_data))
    p.lemma((owes_response == state("WRITE_RESPONSE")) & (axi.bvalid == owes_response))
    p.lemma(owed_beats == Mux(reading, p.signal("slave.beats_left") + 1, 0))
    p.lemma(axi.rvalid == state("READ_DATA"))
    p.lemma(axi.rid == burst_id, when=in_burst)

    p.reach(b & p.past(w, 2))
    p.reach(r & axi.rlast & p.past(r, 3) & p.past(slave.offline, 2))
    p.reach(r & (axi.rdata == registers.MAGIC))
    p.check(tmp_path, induction=LONGEST_WAIT + 3, cover=16)
