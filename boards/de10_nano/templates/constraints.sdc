derive_pll_clocks
derive_clock_uncertainty
set_false_path -to [get_ports {led_*}]
# The reset synchronisers are cleared asynchronously, on purpose.
set_false_path -to [get_pins -compatibility_mode {*_reset|*|clrn}]
