// Yosys's own model of this cell has a variable part-select, which is not Verilog.
module MISTRAL_M10K #(parameter INIT = 0, CFG_ABITS = 10, CFG_DBITS = 10) (
    input CLK1, A1EN, B1EN,
    input [CFG_ABITS-1:0] A1ADDR, B1ADDR,
    input [CFG_DBITS-1:0] A1DATA,
    output reg [CFG_DBITS-1:0] B1DATA = 0
);
    reg [CFG_DBITS-1:0] rows [0:2**CFG_ABITS-1];
    integer row;
    // Noise, so that nothing can rely on the contents at power-up.
    initial for (row = 0; row < 2**CFG_ABITS; row = row + 1) rows[row] = {$random, $random};

    always @(posedge CLK1) begin
        // Yosys drives the write enable low, except in the 40-bit mode.
        if (A1EN == (CFG_DBITS == 40)) rows[A1ADDR] <= A1DATA;
        if (B1EN) B1DATA <= rows[B1ADDR];
    end
endmodule
