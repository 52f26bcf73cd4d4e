#!/bin/sh
# Builds a tiny guest around the input `init`. It needs a static busybox, such as Debian's busybox-static.
set -eu
mkdir root
cp "$(command -v busybox)" root/busybox
install -m 755 inputs/init root/init
cd root
find . | busybox cpio -o -H newc >../out/initrd
