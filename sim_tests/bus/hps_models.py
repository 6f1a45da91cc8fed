"""Verilog that stands in for the HPS atoms and Quartus's megafunctions.

The atoms' ports come from the reference list, not from the design. The benches drive the outputs.
"""

import json

PREFIX = "cyclonev_hps_interface_"

_BODIES = {
    "interrupts": "wire first = irq[0];",
    # Command port 0 as a 128-bit Avalon port. Any bit set outside its fields spoils the command.
    "fpga2sdram": """
        wire stray = |{cmd_data_0[59:42], cmd_data_0[33:30], wr_data_0[89:88], wr_data_0[79:64],
                       wr_data_1[89:88], wr_data_1[79:64]};
        wire avalon_read = cmd_valid_0 & cmd_data_0[0] & ~stray;
        wire avalon_write = cmd_valid_0 & cmd_data_0[1] & ~stray;
        wire [27:0] avalon_address = cmd_data_0[29:2];
        wire [7:0] avalon_burstcount = cmd_data_0[41:34];
        wire [127:0] avalon_writedata = {wr_data_1[63:0], wr_data_0[63:0]};
        wire [15:0] avalon_byteenable = {wr_data_1[87:80], wr_data_0[87:80]};
        reg avalon_waitrequest = 1, avalon_readdatavalid = 0;
        reg [127:0] avalon_readdata = 0;
        always @* begin
            cmd_ready_0 = ~avalon_waitrequest;
            rd_valid_1 = avalon_readdatavalid;
            rd_data_0 = {16'hFFFF, avalon_readdata[63:0]};
            rd_data_1 = {16'hFFFF, avalon_readdata[127:64]};
        end
    """,
}

_MEGAFUNCTIONS = """
module altera_std_synchronizer #(parameter depth = 3) (input clk, reset_n, din, output dout);
    reg [depth-1:0] stages = 0;
    always @(posedge clk or negedge reset_n) stages <= reset_n ? {stages, din} : 0;
    assign dout = stages[depth-1];
endmodule

module altera_pll (input refclk, rst, fbclk, output outclk, output reg locked = 0);
    parameter reference_clock_frequency = "", output_clock_frequency0 = "", number_of_clocks = 0,
        duty_cycle0 = 0, phase_shift0 = "", operation_mode = "", fractional_vco_multiplier = "",
        pll_type = "", pll_subtype = "";
    assign outclk = refclk;
endmodule
"""


def reference(shared):
    return json.loads((shared / "board/hps_ports.json").read_text())


def verilog(shared):
    modules = [_MEGAFUNCTIONS]
    for name, atom in reference(shared)["atoms"].items():
        forms = {"input": "input [{}:0] {}", "output": "output reg [{}:0] {} = 0"}
        ports = (forms[p["direction"]].format(p["width"] - 1, p["name"]) for p in atom["ports"])
        body = _BODIES.get(name.removeprefix(PREFIX), "")
        modules.append(f"module {name}({', '.join(ports)});\n{body}\nendmodule\n")
    return "\n".join(modules)
