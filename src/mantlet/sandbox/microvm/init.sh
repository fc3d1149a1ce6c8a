# The guest's first process, run by BusyBox. Whatever fails here ends the machine.
# Before it come `scratch_options`, `mount_folders` and, as "$@", the command to become.
set -e
# A panic's long report would bury the cause. Setting the line waits for its text to be sent.
trap '/busybox stty sane; /busybox reboot -f' EXIT

for module in /modules/*; do
  [ ! -e "$module" ] || /busybox insmod "$module"
done
/busybox mount -t devtmpfs -o nosuid,noexec dev /dev
/busybox mount -t ext4 -o ro,nosuid,nodev /dev/vda /root
/busybox mount -t proc -o nosuid,nodev,noexec proc /root/proc
/busybox mount -t tmpfs -o "nosuid,nodev,$scratch_options" scratch /scratch
mount_folders
/busybox mount -o move /scratch /root/tmp
/busybox cp -P /links/* /dev
/busybox mount -o move /dev /root/dev

echo 1 >/root/proc/sys/kernel/modules_disabled
users=/root/proc/sys/user/max_user_namespaces
[ ! -e $users ] || echo 0 >$users

# From here on the serial line carries the agent's frames, byte for byte, and nothing else.
/busybox stty raw -echo -iexten
echo 0 >/root/proc/sys/kernel/printk
exec /busybox switch_root /root "$@"
