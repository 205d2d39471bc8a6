# Runs the command, sends its output, errors and status down three serial ports, and ends the VM.
cd /run/lab || exit
drain() { for port in 1 2 3; do ./busybox stty -F /dev/ttyS$port -opost; done; }
drain

# Through pipes, so that the command does not take its output for a terminal.
./busybox mkfifo stdout stderr
./busybox cat stdout >/dev/ttyS1 &
stdout=$!
./busybox cat stderr >/dev/ttyS2 &
stderr=$!

# A cgroup of its own, below the root, as under systemd.
if [ $$ = 1 ]; then
    cgroups=/sys/fs/cgroup
    ./busybox mkdir -p $cgroups/lab.slice/command.scope
    for parent in $cgroups $cgroups/lab.slice; do
        echo "+cpu +memory +pids" >"$parent/cgroup.subtree_control"
    done
    echo $$ >$cgroups/lab.slice/command.scope/cgroup.procs
fi
./busybox setsid /bin/sh command.sh </dev/null >stdout 2>stderr
status=$?

# What the command left running would hold the pipes open.
for process in /proc/[0-9]*; do
    case ${process#/proc/} in
        1 | $$ | "$stdout" | "$stderr") ;;
        *) kill -KILL "${process#/proc/}" 2>/dev/null ;;
    esac
done
wait $stdout $stderr
./busybox sync
echo $status >/dev/ttyS3
drain
./busybox reboot -f
