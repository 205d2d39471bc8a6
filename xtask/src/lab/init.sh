#!/busybox sh
# The lab's first process: builds a root out of the host's files, then hands over to main.sh.
# `settings` defines kernel, userland, cache, systemd, libraries and shares.
# A failure ends in a panic, which ends the VM.
set -e
/busybox mkdir /bin /proc /host /changes /root-to-be
/busybox mount -t proc proc /proc
/busybox --install -s /bin
. /settings

# The kernel only warns of a mode that it lacks, and boots in another.
if dmesg | grep 'Dynamic Preempt: unsupported mode'; then
    echo "This kernel does not have that preemption mode. Choose another with --preempt."
    exit 1
fi

for module in /module-*; do insmod "$module"; done

share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,cache=loose$3" "$1" "$2"; }
place() { mkdir -p "$root$2" && mount -t "$1" "$1" "$root$2"; }
root=/root-to-be

# Everything can be written to, and the host sees none of it.
share host /host ,ro
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o "lowerdir=/host$userland,upperdir=/changes/upper,workdir=/changes/work" overlay $root
if [ "$userland" != / ]; then mkdir -p "$root$cache" && mount --bind "/host$cache" "$root$cache"; fi

place proc /proc
place sysfs /sys
place devtmpfs /dev
place devpts /dev/pts
place cgroup2 /sys/fs/cgroup
place securityfs /sys/kernel/security
place tracefs /sys/kernel/tracing
place bpf /sys/fs/bpf
for folder in /run /var/tmp /dev/shm; do place tmpfs $folder; done
ln -s /proc/self/fd $root/dev/fd
ln -s fd/0 $root/dev/stdin
ln -s fd/1 $root/dev/stdout
ln -s fd/2 $root/dev/stderr
ip link set lo up
hostname lab

# As if this kernel and these libraries were installed.
mkdir -p $root/boot $root/usr/lib/modules
mount --bind "/host$kernel/boot" $root/boot
mount --bind "/host$kernel/lib/modules" $root/usr/lib/modules
libraries | while read -r folder; do
    for file in "/host$folder"/*; do ln -sf "${file#/host}" $root/usr/lib/; done
done

# Writes to these do reach the host.
shares | while read -r tag folder; do
    mkdir -p "$root$folder"
    share "$tag" "$root$folder"
done

mkdir $root/run/lab
cp /busybox /main.sh /command.sh $root/run/lab
if $systemd; then . /systemd.sh; fi
exec switch_root $root /run/lab/busybox sh /run/lab/main.sh
