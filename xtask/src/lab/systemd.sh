# Part of init.sh: readies $root for the host's systemd. The host's units, generators and settings are
# hidden, so none of its services starts. Only the journal and the command do.
units=/lib/systemd/system
cp -a "$root$units/"systemd-journald*.socket "$root$units/systemd-journald.service" $root/run/lab
for folder in /etc/systemd $units /lib/systemd/system-generators /usr/local/lib/systemd /var/log; do
    place tmpfs $folder
done
mv $root/run/lab/systemd-journald* "$root$units"
mkdir $root/etc/systemd/system

# Without an id, systemd takes this for a first boot and enables every unit.
rm -f $root/etc/machine-id $root/.dockerenv
tr -d - </proc/sys/kernel/random/uuid >$root/etc/machine-id

for target in sysinit basic multi-user; do
    printf '[Unit]\nDescription=%s\n' $target >"$root$units/$target.target"
done
cat >"$root$units/lab.service" <<'UNIT'
[Unit]
Wants=systemd-journald.service multi-user.target
After=systemd-journald.service
FailureAction=reboot-immediate

[Service]
ExecStart=/run/lab/busybox sh /run/lab/main.sh
IgnoreSIGPIPE=no
TasksMax=infinity
UNIT
exec switch_root $root /lib/systemd/systemd --unit=lab.service
