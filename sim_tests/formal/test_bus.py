"""The bus master keeps the bus's rules, and each read comes back to the unit that asked for it."""

from sim_tests.formal.bus_master import BusProof
from sim_tests.formal.routing import RoutingProof


def test_the_bus_master(tmp_path):
    proof = BusProof()
    proof.state_all()
    proof.p.check(tmp_path, induction=3, cover=30)


def test_each_read_returns_to_its_reader(tmp_path):
    proof = RoutingProof()
    proof.promises()
    proof.on_the_way(proof.in_flight())
    proof.p.check(tmp_path, induction=5, cover=24)
