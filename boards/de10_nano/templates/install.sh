#!/bin/sh
# Installs this build on a DE10-Nano that runs FPGA-SoC-Debian. Run it there, as root, and reboot.
#
#   sh install.sh [BITSTREAM]    the default is @@bitstream, which needs MSEL = 01010
#
# BOOT is where the card's FAT partition is mounted. ROOT installs into another root file system.
set -eu

fail() {
	printf 'error: %s\n' "$1" >&2
	exit 1
}

build=$(dirname -- "$0")
bitstream=${1:-$build/@@bitstream}
root=${ROOT:-}
boot=${BOOT:-$root/mnt/boot}

[ -s "$bitstream" ] || fail "there is no bitstream $bitstream; build it with Quartus first"
grep -qs '^uenvcmd=' "$boot/uEnv.txt" ||
	fail "$boot holds no uEnv.txt with a uenvcmd; set BOOT to where the FAT partition is mounted"
[ -w "$boot/uEnv.txt" ] || fail "$boot/uEnv.txt is not writable; run this with sudo"

# Compile first, so that a missing tool leaves the card as it was.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT QUIT TERM
dtc -q -@ -I dts -O dtb -o "$work/xnorite.dtbo" - < "$build/xnorite.dts"
mkimage -A arm -T script -C none -n xnorite -d "$build/boot.cmd" "$work/xnorite.scr" > /dev/null

units=$root/etc/systemd/system
mkdir -p "$root/lib/firmware" "$units/multi-user.target.wants"
cp -- "$bitstream" "$boot/@@bitstream"
cp -- "$bitstream" "$root/lib/firmware/@@bitstream"
cp -- "$work/xnorite.scr" "$boot/"
cp -- "$work/xnorite.dtbo" "$root/lib/firmware/"
cp -- "$build/xnorite.service" "$units/"
ln -sf ../xnorite.service "$units/multi-user.target.wants/"

# U-Boot passes each word of uenvcmd to its test command, and some builds allow only 16 arguments.
# So uenvcmd only names two variables: our script, and what uenvcmd was before.
# Linux still boots if the script is missing or fails.
if ! grep -q '^xnorite_load=' "$boot/uEnv.txt"; then
	load='fatload mmc 0 ${scriptaddr} xnorite.scr \&\& source ${scriptaddr}'
	[ -e "$boot/uEnv.txt.before-xnorite" ] || cp -- "$boot/uEnv.txt" "$boot/uEnv.txt.before-xnorite"
	# The first edit takes out the hook of an earlier install.sh, which was in uenvcmd itself.
	sed -i -e 's/^uenvcmd=fatload [^;]* xnorite\.scr [^;]*; /uenvcmd=/' \
		-e "s/^uenvcmd=/&run xnorite_load; run xnorite_boot\nxnorite_load=$load\nxnorite_boot=/" \
		"$boot/uEnv.txt"
fi
sync
echo "Installed. Reboot, and then run: sudo xnorite doctor"
