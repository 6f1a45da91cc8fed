import runpy
from pathlib import Path

from hw import isa
from hw.registers import Register

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "docs/generate_registers.py"))


def test_the_page_is_current():
    committed = GENERATOR["PAGE"].read_text(encoding="utf-8")
    assert committed == GENERATOR["page"](), "run: python docs/generate_registers.py"


def test_the_page_has_every_register_and_command_field():
    page = GENERATOR["page"]()
    for register in Register:
        assert f"| 0x{register.value:02X} | `{register.name}` |" in page
    for command in (isa.Load, isa.Weights, isa.Conv, isa.Store):
        for field in command.layout():
            assert f"{field.offset} | `{field.name}` | {field.doc} |" in page
