// The core's clock, from the board's 50 MHz oscillator. This is Verilog so that the integer
// parameters stay unsized, as the megafunction expects.
module core_pll (
    input  wire refclk,
    output wire outclk,
    output wire locked
);
    altera_pll #(
        .reference_clock_frequency("50.0 MHz"),
        .output_clock_frequency0("@@clock_mhz.000000 MHz"),
        .number_of_clocks(1),
        .duty_cycle0(50),
        .phase_shift0("0 ps"),
        .operation_mode("direct"),
        .fractional_vco_multiplier("false"),
        .pll_type("General"),
        .pll_subtype("General")
    ) pll (
        .refclk(refclk),
        .rst(1'b0),
        .fbclk(1'b0),
        .outclk(outclk),
        .locked(locked)
    );
endmodule
