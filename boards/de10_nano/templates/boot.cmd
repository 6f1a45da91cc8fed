# Loads the FPGA before Linux starts. Only now, with DDR idle, can the DDR controller take up the
# settings of the port from the FPGA; without them the first DMA hangs the board.
# Written for U-Boot 2017.11, whose bridge command does that. Some later ones leave it out.
if fatload mmc 0 ${loadaddr} @@bitstream && fpga load 0 ${loadaddr} ${filesize} && bridge enable; then
	# The driver refuses to run without the mark. The DMA buffer comes out of the CMA pool.
	setenv linux_boot_args_other ${linux_boot_args_other} xnorite.loaded=1
	if test -z "${linux_boot_args_cma}"; then
		setenv linux_boot_args_cma cma=@@{cma_mib}M
	fi
else
	echo "xnorite: the FPGA was not loaded; check @@bitstream and the MSEL switches"
fi
